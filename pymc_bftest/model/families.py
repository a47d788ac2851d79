"""The one table of distributions. The audit refuses any that has no row in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import inf, pi
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.op import Op

from pymc_bftest.model.ops import class_name, is_a


@dataclass(frozen=True, eq=False)
class Domain:
    """The valid values of a parameter. Its edges have no prior mass, so they count as valid."""

    text: str
    lower: float = -inf
    upper: float = inf


REAL = Domain("a number")
POSITIVE = Domain("positive", 0)
#: Only for families that these two shift and stretch as a whole.
LOCATION, SCALE = replace(REAL), replace(POSITIVE)
PROBABILITY = Domain("between 0 and 1", 0, 1)
CORRELATION = Domain("between -1 and 1", -1, 1)
COVARIANCE = Domain("positive definite")
#: Not a parameter but another distribution, such as a component of a mixture.
DIST = Domain("a distribution")
#: A shape or a flag, which is neither checked nor shown.
SETTING = Domain("a setting")

#: A number, the name of a parameter, or a function of the parameters.
type Entry = float | str | Callable[[Mapping[str, Any]], Any]


class Symmetric(NamedTuple):
    """A density that, on its support, is proportional to ``name(|x - location| / scale, shape)``.

    The location and scale default to the family's.
    """

    name: str
    shape: Entry = 1.0
    location: Entry | None = None
    scale: Entry | None = None


@dataclass(frozen=True)
class Family:
    """What is known about one kind of random variable."""

    name: str
    #: The operation's inputs in order, without its generators and size. Any further inputs repeat
    #: the last. A name that starts with "1/" is shown as its reciprocal, as users write it, and one
    #: that ends with "=" is shown with its name.
    parameters: Mapping[str, Domain] = field(default_factory=dict)
    support: tuple[Entry, Entry] = (-inf, inf)
    #: The form in which our step method evaluates the density exactly.
    kernel: Symmetric | None = None
    #: Parameters that are valid only in this order.
    increasing: tuple[str, ...] = ()
    #: For a density on a surface, such as the simplex: the names of the transforms onto it.
    surface: tuple[str, ...] = ()
    improper: bool = False
    #: Whether it puts probability on single values even if it is not discrete.
    has_atoms: bool = False
    #: Whether PyMC can draw from it correctly.
    has_generator: bool = True
    #: 1 if it is conjugate for a normal's precision, and -1 if for its variance.
    conjugate_power: int = 0
    #: Whether it can give a generalised linear model several modes, as heavy tails can.
    makes_modes: bool = False
    #: Whether the density is zero at the location.
    is_nonlocal: bool = False
    #: If it is a normal density times ``(x - location)**(2 * r)``, the name of ``r``.
    order: str = ""
    #: For the indicators of atoms. From their parameters, it gives the ``inclusion_prob`` and
    #: ``log_model_prior`` of `SpikeAndSlabVariable`.
    inclusion_prior: Callable[..., tuple[Any, Any]] | None = None

    def where(self, **columns: Any) -> "Family":
        return replace(self, **columns)


def _on(lower: Entry, upper: Entry) -> Callable[..., Family]:
    def row(name: str, kernel: Symmetric | None = None, **parameters: Domain) -> Family:
        bounded = ("lower", "c", "upper") if lower == "lower" else ()
        increasing = tuple(key for key in bounded if key in parameters)
        return Family(name, parameters, (lower, upper), kernel, increasing)

    return row


def _last_category(key: str) -> Entry:
    def last(values: Mapping[str, Any]) -> Any:
        return pt.as_tensor((values[key].type.shape[-1] or values[key].shape[-1]) - 1)

    return last


_real, _positive, _unit = _on(-inf, inf), _on(0, inf), _on(0, 1)
_between, _counts = _on("lower", "upper"), _on(0, lambda p: p["n"][..., None])
_BOUNDS = {"lower": REAL, "upper": REAL}
_SIMPLEX = ("simplex", "sumto1")
_MU_SIGMA, _LOCATION_SCALE = {"mu": REAL, "sigma": POSITIVE}, {"mu": LOCATION, "sigma": SCALE}
_TWO_SHAPES = {"alpha": POSITIVE, "beta": POSITIVE}

_CONTINUOUS = {
    "AsymmetricLaplaceRV": Family(
        "AsymmetricLaplace", {"b=": POSITIVE, "kappa=": POSITIVE, "mu=": REAL}
    ),
    "BetaClippedRV": _unit("Beta", **_TWO_SHAPES),
    "BetaRV": _unit("Beta", **_TWO_SHAPES),
    "CauchyRV": _real("Cauchy", Symmetric("student"), alpha=LOCATION, beta=SCALE),
    "ExGaussianRV": _real("ExGaussian", **_MU_SIGMA, nu=POSITIVE),
    "ExponentialRV": Family(
        "Exponential",
        {"1/lam": POSITIVE},
        (0, inf),
        Symmetric("laplace", scale="lam"),
        conjugate_power=1,
    ),
    "FlatRV": _real("Flat", Symmetric("flat", scale=inf)).where(improper=True, has_generator=False),
    "GammaRV": Family(
        "Gamma", {"alpha": POSITIVE, "1/beta": POSITIVE}, (0, inf), conjugate_power=1
    ),
    "GenExtremeRV": _real("GenExtreme", **_MU_SIGMA, xi=CORRELATION),
    "GumbelRV": _real("Gumbel", mu=REAL, beta=POSITIVE),
    "HalfCauchyRV": _positive("HalfCauchy", Symmetric("student"), beta=SCALE),
    "HalfFlatRV": _positive("HalfFlat").where(improper=True, has_generator=False),
    "HalfNormalRV": _on("loc", inf)(
        "HalfNormal", Symmetric("normal", location="loc"), loc=SETTING, sigma=SCALE
    ),
    "HalfStudentTRV": _positive(
        "HalfStudentT", Symmetric("student", "nu"), nu=POSITIVE, sigma=SCALE
    ),
    "InterpolatedRV": _on(lambda p: p["x"][0], lambda p: p["x"][-1])(
        "Interpolated", x=REAL, pdf=POSITIVE, cdf=SETTING
    ),
    "InvGammaRV": _positive("InverseGamma", **_TWO_SHAPES).where(conjugate_power=-1),
    "KumaraswamyRV": _unit("Kumaraswamy", a=POSITIVE, b=POSITIVE),
    "LaplaceRV": _real("Laplace", Symmetric("laplace"), mu=LOCATION, b=SCALE),
    "LogNormalRV": _positive("LogNormal", **_MU_SIGMA),
    "LogisticRV": _real("Logistic", mu=LOCATION, s=SCALE),
    "MoyalRV": _real("Moyal", **_MU_SIGMA),
    "NormalRV": _real("Normal", Symmetric("normal"), **_LOCATION_SCALE),
    "ParetoRV": _on("m", inf)("Pareto", alpha=POSITIVE, m=POSITIVE),
    "PolyaGammaRV": _positive("PolyaGamma", h=POSITIVE, z=REAL),
    "RiceRV": Family("Rice", {"b=": POSITIVE, "sigma=": POSITIVE}, (0, inf)),
    "SkewNormalRV": Family("SkewNormal", {"mu=": LOCATION, "sigma=": SCALE, "alpha=": REAL}),
    "SkewStudentTRV": _real("SkewStudentT", a=POSITIVE, b=POSITIVE, **_MU_SIGMA),
    "StudentTRV": _real("StudentT", Symmetric("student", "nu"), nu=POSITIVE, **_LOCATION_SCALE),
    "TriangularRV": _between("Triangular", lower=REAL, c=REAL, upper=REAL),
    "TruncatedNormalRV": _between(
        "TruncatedNormal", Symmetric("normal", location="mu", scale="sigma"), **_MU_SIGMA, **_BOUNDS
    ),
    "UniformRV": _between(
        "Uniform",
        Symmetric("flat", location="lower", scale=lambda p: p["upper"] - p["lower"]),
        **_BOUNDS,
    ),
    "VonMisesRV": _on(-pi, pi)("VonMises", mu=REAL, kappa=POSITIVE),
    "WaldRV": _on("alpha", inf)("Wald", mu=POSITIVE, lam=POSITIVE, alpha=POSITIVE),
    "WeibullBetaRV": _positive("Weibull", **_TWO_SHAPES),
}

_DISCRETE = {
    "BernoulliRV": _unit("Bernoulli", p=PROBABILITY),
    "BetaBinomialRV": Family(
        "BetaBinomial", {"n=": POSITIVE, "alpha=": POSITIVE, "beta=": POSITIVE}, (0, "n")
    ),
    "BinomialRV": _on(0, "n")("Binomial", n=POSITIVE, p=PROBABILITY),
    "CategoricalRV": _on(0, _last_category("p"))("Categorical", p=PROBABILITY),
    "DiracDeltaRV": _on("c", "c")("DiracDelta", c=REAL).where(has_atoms=True),
    "DirichletMultinomialRV": _counts("DirichletMultinomial", n=POSITIVE, a=POSITIVE),
    "DiscreteMarkovChainRV": _on(0, _last_category("P"))(
        "DiscreteMarkovChain", P=PROBABILITY, steps=SETTING, init_dist=DIST
    ),
    "DiscreteUniformRV": _between("DiscreteUniform", **_BOUNDS),
    "DiscreteWeibullRV": _positive("DiscreteWeibull", q=PROBABILITY, beta=POSITIVE),
    "GeometricRV": _on(1, inf)("Geometric", p=PROBABILITY),
    "HyperGeometricRV": Family(
        "HyperGeometric",
        {"good=": POSITIVE, "bad=": POSITIVE, "n=": POSITIVE},
        (0, lambda p: pt.minimum(p["good"], p["n"])),
    ),
    "MultinomialRV": _counts("Multinomial", n=POSITIVE, p=PROBABILITY),
    "NegBinomialRV": Family("NegativeBinomial", {"n=": POSITIVE, "p=": PROBABILITY}, (0, inf)),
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
        "ZeroSumNormal", {"sigma": SCALE, "shape": SETTING}, surface=("zerosum",)
    ),
    "_LKJCholeskyCovRV": Family(
        "LKJCholeskyCov",
        {"n=": POSITIVE, "eta=": POSITIVE, "sd_dist": DIST},
        surface=("cholesky-cov-packed",),
    ),
}

_COMPOSITE = {
    "AutoRegressiveRV": _real("AR", rho=REAL, sigma=POSITIVE, init_dist=DIST, steps=SETTING),
    "CensoredRV": _between("Censored", dist=DIST, **_BOUNDS).where(has_atoms=True),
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
    "MixtureRV": _real("Mixture", w=PROBABILITY, comp_dists=DIST),
    "RandomWalkRV": _real("RandomWalk", init_dist=DIST, innovation_dist=DIST, steps=SETTING),
    "TruncatedRV": _between("Truncated", dist=DIST, **_BOUNDS),
    "_HurdleRV": _real("Hurdle", w=PROBABILITY, comp_dists=DIST).where(has_atoms=True),
}

_BUILT_IN = _CONTINUOUS | _DISCRETE | _MULTIVARIATE | _COMPOSITE
_BUILT_IN |= {
    name: _BUILT_IN[name].where(makes_modes=True)
    for name in (
        *("CauchyRV", "MvStudentTRV", "SkewStudentTRV", "StudentTRV"),
        *("InterpolatedRV", "MixtureRV", "VonMisesRV"),
        *("AutoRegressiveRV", "DiscreteMarkovChainRV", "EulerMaruyamaRV", "GARCH11RV"),
    )
}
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
