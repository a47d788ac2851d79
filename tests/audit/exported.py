"""One ordinary use of every distribution that PyMC exports."""

import numpy as np
import pymc as pm

PATH = np.eye(3, k=1, dtype=int) + np.eye(3, k=-1, dtype=int)
COV = np.array([[1.0, 0.3], [0.3, 2.0]])
NOT_DISTRIBUTIONS = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}


def _start():
    return pm.Normal.dist(0, 1)


def _pair():
    return pm.MvNormal.dist(np.zeros(2), COV)


def _kernel(value):
    return -(value**2) / 2


#: Keywords for each. They are made on demand, because a component can be used only once.
KEYWORDS = {
    "AR": lambda: {"rho": [0.5], "sigma": 0.7, "init_dist": _start(), "steps": 2},
    "AsymmetricLaplace": lambda: {"kappa": 1.5, "mu": 1, "b": 2},
    "Bernoulli": lambda: {"p": 0.3},
    "Beta": lambda: {"alpha": 2, "beta": 3},
    "BetaBinomial": lambda: {"n": 5, "alpha": 2, "beta": 3},
    "Binomial": lambda: {"n": 5, "p": 0.3},
    "CAR": lambda: {"mu": np.zeros(3), "W": PATH, "alpha": 0.5, "tau": 2.0},
    "Categorical": lambda: {"p": [0.2, 0.3, 0.5]},
    "Cauchy": lambda: {"alpha": 1, "beta": 2},
    "Censored": lambda: {"dist": _start(), "lower": -1, "upper": 1},
    "ChiSquared": lambda: {"nu": 3},
    "CustomDist": lambda: {"logp": _kernel},
    "DensityDist": lambda: {"logp": _kernel},
    "DiracDelta": lambda: {"c": 2},
    "Dirichlet": lambda: {"a": [1.0, 2.0, 3.0]},
    "DirichletMultinomial": lambda: {"n": 3, "a": [1.0, 2.0]},
    "DiscreteUniform": lambda: {"lower": -1, "upper": 3},
    "DiscreteWeibull": lambda: {"q": 0.5, "beta": 1.5},
    "EulerMaruyama": lambda: {
        "dt": 0.5,
        "sde_fn": lambda x, rate: (-rate * x, 0.7),
        "sde_pars": (0.4,),
        "init_dist": _start(),
        "steps": 2,
    },
    "ExGaussian": lambda: {"mu": 1, "sigma": 2, "nu": 1.5},
    "Exponential": lambda: {"lam": 2},
    "Flat": dict,
    "GARCH11": lambda: {"omega": 1, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1, "steps": 2},
    "Gamma": lambda: {"alpha": 2, "beta": 3},
    "GaussianRandomWalk": lambda: {"sigma": 0.7, "init_dist": _start(), "steps": 2},
    "Geometric": lambda: {"p": 0.4},
    "Gumbel": lambda: {"mu": 1, "beta": 2},
    "HalfCauchy": lambda: {"beta": 2},
    "HalfFlat": dict,
    "HalfNormal": lambda: {"sigma": 2},
    "HalfStudentT": lambda: {"nu": 4, "sigma": 2},
    "HurdleGamma": lambda: {"psi": 0.6, "alpha": 2, "beta": 3},
    "HurdleLogNormal": lambda: {"psi": 0.6, "mu": 0, "sigma": 1},
    "HurdleNegativeBinomial": lambda: {"psi": 0.6, "mu": 2, "alpha": 3},
    "HurdlePoisson": lambda: {"psi": 0.6, "mu": 2},
    "HyperGeometric": lambda: {"N": 10, "k": 4, "n": 5},
    "ICAR": lambda: {"W": PATH, "sigma": 2.0, "zero_sum_stdev": 0.1},
    "Interpolated": lambda: {"x_points": np.arange(4.0), "pdf_points": np.array([1.0, 3, 2, 1])},
    "InverseGamma": lambda: {"alpha": 3, "beta": 2},
    "KroneckerNormal": lambda: {"mu": np.zeros(4), "covs": [COV, COV], "sigma": 0.5},
    "Kumaraswamy": lambda: {"a": 2, "b": 3},
    "LKJCholeskyCov": lambda: {"n": 3, "eta": 2, "sd_dist": pm.Gamma.dist(4, 4, shape=3)},
    "LKJCorr": lambda: {"n": 2, "eta": 2},
    "Laplace": lambda: {"mu": 1, "b": 2},
    "LogNormal": lambda: {"mu": 1, "sigma": 2},
    "Logistic": lambda: {"mu": 1, "s": 2},
    "LogitNormal": lambda: {"mu": 0.5, "sigma": 1},
    "Lognormal": lambda: {"mu": 1, "sigma": 2},
    "MatrixNormal": lambda: {"mu": np.zeros((2, 2)), "rowcov": COV, "colcov": COV},
    "Mixture": lambda: {"w": [0.3, 0.7], "comp_dists": [pm.Gamma.dist(2, 1), pm.Gamma.dist(3, 2)]},
    "Moyal": lambda: {"mu": 1, "sigma": 2},
    "Multinomial": lambda: {"n": 3, "p": [0.4, 0.6]},
    "MvGaussianRandomWalk": lambda: {"mu": [0, 0], "cov": COV, "init_dist": _pair(), "steps": 1},
    "MvNormal": lambda: {"mu": [1, 2], "cov": COV},
    "MvStudentT": lambda: {"nu": 5, "mu": [1, 2], "scale": COV},
    "MvStudentTRandomWalk": lambda: {
        "nu": 6,
        "mu": [0, 0],
        "scale": COV,
        "init_dist": _pair(),
        "steps": 1,
    },
    "NegativeBinomial": lambda: {"mu": 2, "alpha": 3},
    "Normal": lambda: {"mu": 1, "sigma": 2},
    "NormalMixture": lambda: {"w": [0.3, 0.7], "mu": [-1, 1], "sigma": [1, 2]},
    "OrderedLogistic": lambda: {"eta": 0.3, "cutpoints": np.array([-1.0, 1.0])},
    "OrderedMultinomial": lambda: {"eta": 0.3, "cutpoints": np.array([-1.0, 1.0]), "n": 2},
    "OrderedProbit": lambda: {"eta": 0.3, "cutpoints": np.array([-1.0, 1.0])},
    "Pareto": lambda: {"alpha": 3, "m": 2},
    "Poisson": lambda: {"mu": 2},
    "PolyaGamma": lambda: {"h": 1, "z": 0.5},
    "RandomWalk": lambda: {
        "init_dist": _start(),
        "innovation_dist": pm.StudentT.dist(6, sigma=2),
        "steps": 2,
    },
    "Rice": lambda: {"nu": 2, "sigma": 1.5},
    "Simulator": lambda: {"fn": lambda rng, mu, size: rng.normal(mu, size=size), "params": [0.0]},
    "SkewNormal": lambda: {"mu": 1, "sigma": 2, "alpha": 3},
    "SkewStudentT": lambda: {"a": 3, "b": 4, "mu": 1, "sigma": 2},
    "StickBreakingWeights": lambda: {"alpha": 2.0, "K": 2},
    "StudentT": lambda: {"nu": 3, "mu": 1, "sigma": 2},
    "Triangular": lambda: {"lower": -1, "c": 0, "upper": 3},
    "Truncated": lambda: {"dist": pm.Gamma.dist(2, 1), "lower": 1, "upper": 4},
    "TruncatedNormal": lambda: {"mu": 1, "sigma": 2, "lower": 0},
    "Uniform": lambda: {"lower": -1, "upper": 3},
    "VonMises": lambda: {"mu": 3, "kappa": 1},
    "Wald": lambda: {"mu": 1, "lam": 2},
    "Weibull": lambda: {"alpha": 2, "beta": 3},
    "Wishart": lambda: {"nu": 5, "V": COV},
    "WishartBartlett": lambda: {"S": COV, "nu": 5},
    "ZeroInflatedBinomial": lambda: {"psi": 0.6, "n": 5, "p": 0.3},
    "ZeroInflatedNegativeBinomial": lambda: {"psi": 0.6, "mu": 2, "alpha": 3},
    "ZeroInflatedPoisson": lambda: {"psi": 0.6, "mu": 2},
    "ZeroSumNormal": lambda: {"sigma": 2, "shape": 3},
}

#: Those that have no evidence as a prior, or only on the user's word.
REFUSED = {
    *("Censored", "CustomDist", "DensityDist", "Flat", "HalfFlat"),
    *("HurdleGamma", "HurdleLogNormal", "Simulator"),
}


def prior_model(name):
    with pm.Model() as model:
        getattr(pm, name)("x", **KEYWORDS[name]())
    return model
