"""The one table of distributions. The audit refuses any that has no row in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import inf, pi
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.op import Op

from pymc_bftest.model.ops import class_name, is_a


@dataclass(frozen=True)
class Domain:
    """The valid values of a parameter. Its edges have no prior mass, so they count as valid."""

    text: str
    lower: float = -inf
    upper: float = inf


REAL = Domain("a number")
POSITIVE = Domain("positive", 0)
UNIT = Domain("between 0 and 1", 0, 1)
CORRELATION = Domain("between -1 and 1", -1, 1)
COVARIANCE = Domain("positive definite")
#: Not a parameter but another distribution, such as a component of a mixture.
DIST = Domain("a distribution")
#: A shape or a flag, which is neither checked nor shown.
SETTING = Domain("a setting")

#: A number, the name of a parameter, or a function of the parameters.
type Entry = float | str | Callable[[Mapping[str, Any]], Any]


class SymmetricKernel(NamedTuple):
    """On its support, the density is proportional to ``name(|x - location| / scale, shape)``.

    The location and scale default to the family's.
    """

    name: str
    shape: Entry = 1.0
    location: Entry | None = None
    scale: Entry | None = None


@dataclass(frozen=True)
class Family:
    """What is known about one kind of random variable.

    Attributes
    ----------
    parameters : dict
        The operation's inputs in order, without its generators and size. Any further inputs
        repeat the last. A name that starts with "1/" is shown as its reciprocal, as users write
        it, and one that ends with "=" is shown with its name.
    support : (lower, upper)
    location, scale : str
        For a scale family, the names of its scale and of its location, if it has one.
    kernel : SymmetricKernel or None
        The form in which our step method evaluates the density exactly.
    increasing : tuple of str
        Parameters that are valid only in this order.
    surface : tuple of str
        For a density on a surface, such as the simplex: the names of the transforms onto it.
    has_atoms : bool
        Whether it puts probability on single values even if it is not discrete.
    has_generator : bool
        Whether PyMC can draw from it correctly.
    is_nonlocal : bool
        Whether the density is zero at the location.
    order : str
        If it is a normal density times ``(x - location)**(2 * r)``, the name of ``r``.
    inclusion_prior : callable or None
        For the indicators of atoms. From their parameters, it gives the ``inclusion_prob`` and
        ``log_model_prior`` of `SpikeAndSlabVariable`.
    """

    name: str
    parameters: Mapping[str, Domain] = field(default_factory=dict)
    support: tuple[Entry, Entry] = (-inf, inf)
    location: str = ""
    scale: str = ""
    kernel: SymmetricKernel | None = None
    increasing: tuple[str, ...] = ()
    surface: tuple[str, ...] = ()
    improper: bool = False
    has_atoms: bool = False
    has_generator: bool = True
    is_nonlocal: bool = False
    order: str = ""
    inclusion_prior: Callable[..., tuple[Any, Any]] | None = None

    def where(self, **columns: Any) -> "Family":
        return replace(self, **columns)


def _on(lower: Entry, upper: Entry) -> Callable[..., Family]:
    return lambda name, **parameters: Family(name, parameters, (lower, upper))


def _between(name: str, **parameters: Domain) -> Family:
    increasing = tuple(key for key in ("lower", "c", "upper") if key in parameters)
    return Family(name, parameters, ("lower", "upper"), increasing=increasing)


def _last_category(key: str) -> Entry:
    def last(values: Mapping[str, Any]) -> Any:
        return pt.as_tensor((values[key].type.shape[-1] or values[key].shape[-1]) - 1)

    return last


_real, _positive, _unit = _on(-inf, inf), _on(0, inf), _on(0, 1)
_counts = _on(0, lambda p: p["n"][..., None])
_SIMPLEX = ("simplex", "sumto1")
_LOCATION_SCALE = {"mu": REAL, "sigma": POSITIVE}
_TWO_SHAPES = {"alpha": POSITIVE, "beta": POSITIVE}

_CONTINUOUS = {
    "AsymmetricLaplaceRV": Family(
        "AsymmetricLaplace", {"b=": POSITIVE, "kappa=": POSITIVE, "mu=": REAL}
    ),
    "BetaClippedRV": _unit("Beta", **_TWO_SHAPES),
    "BetaRV": _unit("Beta", **_TWO_SHAPES),
    "CauchyRV": _real("Cauchy", alpha=REAL, beta=POSITIVE).where(
        location="alpha", scale="beta", kernel=SymmetricKernel("student")
    ),
    "ExGaussianRV": _real("ExGaussian", **_LOCATION_SCALE, nu=POSITIVE),
    "ExponentialRV": Family("Exponential", {"1/lam": POSITIVE}, (0, inf)).where(
        kernel=SymmetricKernel("laplace", scale="lam")
    ),
    "FlatRV": Family(
        "Flat", kernel=SymmetricKernel("flat", scale=inf), improper=True, has_generator=False
    ),
    "GammaRV": Family("Gamma", {"alpha": POSITIVE, "1/beta": POSITIVE}, (0, inf)),
    "GenExtremeRV": _real("GenExtreme", **_LOCATION_SCALE, xi=CORRELATION),
    "GumbelRV": _real("Gumbel", mu=REAL, beta=POSITIVE),
    "HalfCauchyRV": _positive("HalfCauchy", beta=POSITIVE).where(
        scale="beta", kernel=SymmetricKernel("student")
    ),
    "HalfFlatRV": _positive("HalfFlat").where(improper=True, has_generator=False),
    "HalfNormalRV": _on("loc", inf)("HalfNormal", loc=SETTING, sigma=POSITIVE).where(
        scale="sigma", kernel=SymmetricKernel("normal", location="loc")
    ),
    "HalfStudentTRV": _positive("HalfStudentT", nu=POSITIVE, sigma=POSITIVE).where(
        scale="sigma", kernel=SymmetricKernel("student", "nu")
    ),
    "InterpolatedRV": _on(lambda p: p["x"][0], lambda p: p["x"][-1])(
        "Interpolated", x=REAL, pdf=POSITIVE, cdf=SETTING
    ),
    "InvGammaRV": _positive("InverseGamma", **_TWO_SHAPES),
    "KumaraswamyRV": _unit("Kumaraswamy", a=POSITIVE, b=POSITIVE),
    "LaplaceRV": _real("Laplace", mu=REAL, b=POSITIVE).where(
        location="mu", scale="b", kernel=SymmetricKernel("laplace")
    ),
    "LogNormalRV": _positive("LogNormal", **_LOCATION_SCALE),
    "LogisticRV": _real("Logistic", mu=REAL, s=POSITIVE).where(location="mu", scale="s"),
    "MoyalRV": _real("Moyal", **_LOCATION_SCALE),
    "NormalRV": _real("Normal", **_LOCATION_SCALE).where(
        location="mu", scale="sigma", kernel=SymmetricKernel("normal")
    ),
    "ParetoRV": _on("m", inf)("Pareto", alpha=POSITIVE, m=POSITIVE),
    "PolyaGammaRV": _positive("PolyaGamma", h=POSITIVE, z=REAL),
    "RiceRV": Family("Rice", {"b=": POSITIVE, "sigma=": POSITIVE}, (0, inf)),
    "SkewNormalRV": Family(
        "SkewNormal",
        {"mu=": REAL, "sigma=": POSITIVE, "alpha=": REAL},
        location="mu",
        scale="sigma",
    ),
    "SkewStudentTRV": _real("SkewStudentT", a=POSITIVE, b=POSITIVE, **_LOCATION_SCALE),
    "StudentTRV": _real("StudentT", nu=POSITIVE, **_LOCATION_SCALE).where(
        location="mu", scale="sigma", kernel=SymmetricKernel("student", "nu")
    ),
    "TriangularRV": _between("Triangular", lower=REAL, c=REAL, upper=REAL),
    "TruncatedNormalRV": _between(
        "TruncatedNormal", **_LOCATION_SCALE, lower=REAL, upper=REAL
    ).where(kernel=SymmetricKernel("normal", location="mu", scale="sigma")),
    "UniformRV": _between("Uniform", lower=REAL, upper=REAL).where(
        kernel=SymmetricKernel("flat", location="lower", scale=lambda p: p["upper"] - p["lower"])
    ),
    "VonMisesRV": _on(-pi, pi)("VonMises", mu=REAL, kappa=POSITIVE),
    "WaldRV": _on("alpha", inf)("Wald", mu=POSITIVE, lam=POSITIVE, alpha=POSITIVE),
    "WeibullBetaRV": _positive("Weibull", **_TWO_SHAPES),
}

_DISCRETE = {
    "BernoulliRV": _unit("Bernoulli", p=UNIT),
    "BetaBinomialRV": Family(
        "BetaBinomial", {"n=": POSITIVE, "alpha=": POSITIVE, "beta=": POSITIVE}, (0, "n")
    ),
    "BinomialRV": _on(0, "n")("Binomial", n=POSITIVE, p=UNIT),
    "CategoricalRV": _on(0, _last_category("p"))("Categorical", p=UNIT),
    "DiracDeltaRV": _on("c", "c")("DiracDelta", c=REAL).where(has_atoms=True),
    "DirichletMultinomialRV": _counts("DirichletMultinomial", n=POSITIVE, a=POSITIVE),
    "DiscreteMarkovChainRV": _on(0, _last_category("P"))(
        "DiscreteMarkovChain", P=UNIT, steps=SETTING, init_dist=DIST
    ),
    "DiscreteUniformRV": _between("DiscreteUniform", lower=REAL, upper=REAL),
    "DiscreteWeibullRV": _positive("DiscreteWeibull", q=UNIT, beta=POSITIVE),
    "GeometricRV": _on(1, inf)("Geometric", p=UNIT),
    "HyperGeometricRV": Family(
        "HyperGeometric",
        {"good=": POSITIVE, "bad=": POSITIVE, "n=": POSITIVE},
        (0, lambda p: pt.minimum(p["good"], p["n"])),
    ),
    "MultinomialRV": _counts("Multinomial", n=POSITIVE, p=UNIT),
    "NegBinomialRV": Family("NegativeBinomial", {"n=": POSITIVE, "p=": UNIT}, (0, inf)),
    "PoissonRV": _positive("Poisson", mu=POSITIVE),
}

_MULTIVARIATE = {
    # PyMC's generator for it has the wrong covariance.
    "CARRV": _real("CAR", mu=REAL, W=REAL, alpha=CORRELATION, tau=POSITIVE, valid=SETTING).where(
        has_generator=False
    ),
    "DirichletRV": Family("Dirichlet", {"a": POSITIVE}, (0, 1), surface=_SIMPLEX),
    "ICARRV": _real("ICAR", W=REAL, sigma=POSITIVE, zero_sum_stdev=POSITIVE).where(
        has_generator=False
    ),
    "KroneckerNormalRV": _real("KroneckerNormal", mu=REAL, sigma=REAL, covs=COVARIANCE),
    "LKJCorrRV": Family(
        "LKJCorr", {"n": POSITIVE, "eta": POSITIVE}, (-1, 1), surface=("cholesky_corr",)
    ),
    "MatrixNormalRV": Family("MatrixNormal", {"mu": REAL, "rowchol=": REAL, "colchol=": REAL}),
    "MvNormalRV": _real("MvNormal", mu=REAL, cov=COVARIANCE),
    "MvStudentTRV": _real("MvStudentT", nu=POSITIVE, mu=REAL, scale=COVARIANCE),
    "StickBreakingWeightsRV": Family(
        "StickBreakingWeights", {"alpha": POSITIVE, "K": POSITIVE}, (0, 1), surface=_SIMPLEX
    ),
    "WishartRV": Family(
        "Wishart", {"nu": POSITIVE, "scale_chol=": REAL}, surface=("cholesky-cov",)
    ),
    "ZeroSumNormalRV": Family(
        "ZeroSumNormal", {"sigma": POSITIVE, "shape": SETTING}, scale="sigma", surface=("zerosum",)
    ),
    "_LKJCholeskyCovRV": Family(
        "LKJCholeskyCov",
        {"n=": POSITIVE, "eta=": POSITIVE, "sd_dist": DIST},
        surface=("cholesky-cov-packed",),
    ),
}

_COMPOSITE = {
    "AutoRegressiveRV": _real("AR", rho=REAL, sigma=POSITIVE, init_dist=DIST, steps=SETTING),
    "CensoredRV": _between("Censored", dist=DIST, lower=REAL, upper=REAL).where(has_atoms=True),
    "EulerMaruyamaRV": _real("EulerMaruyama", init_dist=DIST, steps=SETTING, sde_pars=REAL),
    "GARCH11RV": _real(
        "GARCH11",
        omega=POSITIVE,
        alpha_1=POSITIVE,
        beta_1=POSITIVE,
        initial_vol=POSITIVE,
        init_dist=DIST,
        steps=SETTING,
    ),
    "MixtureRV": _real("Mixture", w=UNIT, comp_dists=DIST),
    "RandomWalkRV": _real("RandomWalk", init_dist=DIST, innovation_dist=DIST, steps=SETTING),
    "TruncatedRV": _between("Truncated", dist=DIST, lower=REAL, upper=REAL),
    "_HurdleRV": _real("Hurdle", w=UNIT, comp_dists=DIST).where(has_atoms=True),
}

_BUILT_IN = _CONTINUOUS | _DISCRETE | _MULTIVARIATE | _COMPOSITE
_REGISTERED: dict[type, Family] = {}


def register(op_type: type, family: Family) -> None:
    """Vouch that an operation's density integrates to one whenever its parameters are valid."""
    _REGISTERED[op_type] = family


def family_of(op: Op) -> Family | None:
    """Only the exact class counts: a subclass may have changed the density."""
    kind = type(op)
    if kind in _REGISTERED:
        return _REGISTERED[kind]
    # CustomDist makes classes inside PyMC, under names that the user picks.
    if is_a(op, "CustomDistRV", "CustomSymbolicDistRV"):
        return None
    return _BUILT_IN.get(class_name(op))


def is_registered(op: Op) -> bool:
    return type(op) in _REGISTERED
