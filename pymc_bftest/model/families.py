"""The distributions that are known to be normalised. Anything else is refused by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf, pi
from typing import Any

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
type Bound = float | str | Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Family:
    """What the audit knows about one kind of random variable.

    Attributes
    ----------
    parameters : dict
        The operation's inputs in order, without its generators and size. Any further inputs
        repeat the last. A name that starts with "1/" is shown as its reciprocal, as users write
        it, and one that ends with "=" is shown with its name.
    support : (lower, upper)
    increasing : tuple of str
        Parameters that are valid only in this order.
    surface : tuple of str
        For a density on a surface, such as the simplex: the names of the transforms onto it.
    transforms : tuple of type
        Further transforms that map onto the whole support.
    """

    name: str
    parameters: Mapping[str, Domain] = field(default_factory=dict)
    support: tuple[Bound, Bound] = (-inf, inf)
    increasing: tuple[str, ...] = ()
    surface: tuple[str, ...] = ()
    transforms: tuple[type, ...] = ()


def _on(lower: Bound, upper: Bound) -> Callable[..., Family]:
    return lambda name, **parameters: Family(name, parameters, (lower, upper))


def _between(name: str, **parameters: Domain) -> Family:
    increasing = tuple(key for key in ("lower", "c", "upper") if key in parameters)
    return Family(name, parameters, ("lower", "upper"), increasing)


_real, _positive, _unit = _on(-inf, inf), _on(0, inf), _on(0, 1)
_SIMPLEX = ("simplex", "sumto1")
_LOCATION_SCALE = {"mu": REAL, "sigma": POSITIVE}
_TWO_SHAPES = {"alpha": POSITIVE, "beta": POSITIVE}

_CONTINUOUS = {
    "AsymmetricLaplaceRV": Family(
        "AsymmetricLaplace", {"b=": POSITIVE, "kappa=": POSITIVE, "mu=": REAL}
    ),
    "BetaClippedRV": _unit("Beta", **_TWO_SHAPES),
    "BetaRV": _unit("Beta", **_TWO_SHAPES),
    "CauchyRV": _real("Cauchy", alpha=REAL, beta=POSITIVE),
    "ExGaussianRV": _real("ExGaussian", **_LOCATION_SCALE, nu=POSITIVE),
    "ExponentialRV": Family("Exponential", {"1/lam": POSITIVE}, (0, inf)),
    "FlatRV": _real("Flat"),
    "GammaRV": Family("Gamma", {"alpha": POSITIVE, "1/beta": POSITIVE}, (0, inf)),
    "GenExtremeRV": _real("GenExtreme", **_LOCATION_SCALE, xi=CORRELATION),
    "GumbelRV": _real("Gumbel", mu=REAL, beta=POSITIVE),
    "HalfCauchyRV": _positive("HalfCauchy", beta=POSITIVE),
    "HalfFlatRV": _positive("HalfFlat"),
    "HalfNormalRV": _on("loc", inf)("HalfNormal", loc=SETTING, sigma=POSITIVE),
    "HalfStudentTRV": _positive("HalfStudentT", nu=POSITIVE, sigma=POSITIVE),
    "InterpolatedRV": _on(lambda p: p["x"][0], lambda p: p["x"][-1])(
        "Interpolated", x=REAL, pdf=POSITIVE, cdf=SETTING
    ),
    "InvGammaRV": _positive("InverseGamma", **_TWO_SHAPES),
    "KumaraswamyRV": _unit("Kumaraswamy", a=POSITIVE, b=POSITIVE),
    "LaplaceRV": _real("Laplace", mu=REAL, b=POSITIVE),
    "LogNormalRV": _positive("LogNormal", **_LOCATION_SCALE),
    "LogisticRV": _real("Logistic", mu=REAL, s=POSITIVE),
    "MoyalRV": _real("Moyal", **_LOCATION_SCALE),
    "NormalRV": _real("Normal", **_LOCATION_SCALE),
    "ParetoRV": _on("m", inf)("Pareto", alpha=POSITIVE, m=POSITIVE),
    "PolyaGammaRV": _positive("PolyaGamma", h=POSITIVE, z=REAL),
    "RiceRV": Family("Rice", {"b=": POSITIVE, "sigma=": POSITIVE}, (0, inf)),
    "SkewNormalRV": Family("SkewNormal", {"mu=": REAL, "sigma=": POSITIVE, "alpha=": REAL}),
    "SkewStudentTRV": _real("SkewStudentT", a=POSITIVE, b=POSITIVE, **_LOCATION_SCALE),
    "StudentTRV": _real("StudentT", nu=POSITIVE, **_LOCATION_SCALE),
    "TriangularRV": _between("Triangular", lower=REAL, c=REAL, upper=REAL),
    "TruncatedNormalRV": _between("TruncatedNormal", **_LOCATION_SCALE, lower=REAL, upper=REAL),
    "UniformRV": _between("Uniform", lower=REAL, upper=REAL),
    "VonMisesRV": _on(-pi, pi)("VonMises", mu=REAL, kappa=POSITIVE),
    "WaldRV": _on("alpha", inf)("Wald", mu=POSITIVE, lam=POSITIVE, alpha=POSITIVE),
    "WeibullBetaRV": _positive("Weibull", **_TWO_SHAPES),
}

_DISCRETE = {
    "BernoulliRV": _unit("Bernoulli", p=UNIT),
    "BetaBinomialRV": Family(
        "BetaBinomial", {"n=": POSITIVE, "alpha=": POSITIVE, "beta=": POSITIVE}, (0, inf)
    ),
    "BinomialRV": _on(0, "n")("Binomial", n=POSITIVE, p=UNIT),
    "CategoricalRV": _positive("Categorical", p=UNIT),
    "DiracDeltaRV": _on("c", "c")("DiracDelta", c=REAL),
    "DirichletMultinomialRV": _positive("DirichletMultinomial", n=POSITIVE, a=POSITIVE),
    "DiscreteMarkovChainRV": _positive(
        "DiscreteMarkovChain", P=UNIT, steps=SETTING, init_dist=DIST
    ),
    "DiscreteUniformRV": _between("DiscreteUniform", lower=REAL, upper=REAL),
    "DiscreteWeibullRV": _positive("DiscreteWeibull", q=UNIT, beta=POSITIVE),
    "GeometricRV": _on(1, inf)("Geometric", p=UNIT),
    "HyperGeometricRV": Family(
        "HyperGeometric", {"good=": POSITIVE, "bad=": POSITIVE, "n=": POSITIVE}, (0, inf)
    ),
    "MultinomialRV": _positive("Multinomial", n=POSITIVE, p=UNIT),
    "NegBinomialRV": Family("NegativeBinomial", {"n=": POSITIVE, "p=": UNIT}, (0, inf)),
    "PoissonRV": _positive("Poisson", mu=POSITIVE),
}

_MULTIVARIATE = {
    "CARRV": _real("CAR", mu=REAL, W=REAL, alpha=CORRELATION, tau=POSITIVE, valid=SETTING),
    "DirichletRV": Family("Dirichlet", {"a": POSITIVE}, (0, 1), surface=_SIMPLEX),
    "ICARRV": _real("ICAR", W=REAL, sigma=POSITIVE, zero_sum_stdev=POSITIVE),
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
        "ZeroSumNormal", {"sigma": POSITIVE, "shape": SETTING}, surface=("zerosum",)
    ),
    "_LKJCholeskyCovRV": Family(
        "LKJCholeskyCov",
        {"n=": POSITIVE, "eta=": POSITIVE, "sd_dist": DIST},
        surface=("cholesky-cov-packed",),
    ),
}

_COMPOSITE = {
    "AutoRegressiveRV": _real("AR", rho=REAL, sigma=POSITIVE, init_dist=DIST, steps=SETTING),
    "CensoredRV": _between("Censored", dist=DIST, lower=REAL, upper=REAL),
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
    "_HurdleRV": _real("Hurdle", w=UNIT, comp_dists=DIST),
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
