"""Ways of writing a Gaussian block. Each function returns the names that should be in it."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt

RNG = np.random.default_rng(5)
N = 120
X = RNG.normal(size=(N, 3))
x = X[:, 0]
SUBJECT, ITEM = RNG.integers(30, size=N), RNG.integers(14, size=N)
Y = 1 + x + RNG.normal(size=30)[SUBJECT] + RNG.normal(size=N)
TIME = np.sort(RNG.uniform(0, 10, size=(40, 1)), axis=0)
RING = np.roll(np.eye(30, dtype=int), 1, axis=0) + np.roll(np.eye(30, dtype=int), -1, axis=0)

STYLES = {}


def style(function):
    STYLES[function.__name__] = function
    return function


def build(function):
    with pm.Model() as model:
        return model, function()


def observe(mean, y=Y):
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def correlated(name, n=2):
    return pm.LKJCholeskyCov(name, n=n, eta=2, sd_dist=pm.Exponential.dist(1))[0]


@style
def nested_centred():
    mean = pm.Normal("mean")
    school = pm.Normal("school", mean, pm.HalfNormal("s1"), shape=6)
    pupil = pm.Normal("pupil", school[np.arange(30) % 6], pm.HalfNormal("s2"), shape=30)
    observe(pupil[SUBJECT])
    return "mean school pupil"


@style
def crossed_slopes():
    u = pm.Normal("u", shape=(30, 2)) @ correlated("lu").T
    w = pm.MvNormal("w", pm.Normal("b", shape=2), chol=correlated("lw"), shape=(14, 2))
    observe(((u[SUBJECT] + w[ITEM]) * np.c_[np.ones(N), x]).sum(axis=1))
    return "u b w"


@style
def zero_sum():
    a = pm.ZeroSumNormal("a", sigma=pm.HalfNormal("sa"), shape=30)
    b = pm.ZeroSumNormal("b", shape=14) * pm.HalfNormal("sb")
    ab = pm.ZeroSumNormal("ab", n_zerosum_axes=2, shape=(30, 3))
    observe(pm.Normal("c") + a[SUBJECT] + b[ITEM] + ab[SUBJECT, ITEM % 3])
    return "a b ab c"


@style
def centred_by_subtraction():
    z = pm.Normal("z", shape=30)
    observe((pm.HalfNormal("s") * (z - z.mean()))[SUBJECT])
    return "z"


@style
def random_walk():
    start, drift = pm.Normal.dist(0, 3), pm.Normal("drift")
    observe(pm.GaussianRandomWalk("w", drift, pm.HalfNormal("s"), init_dist=start, shape=N))
    return "drift w"


@style
def summed_steps():
    steps = pm.Normal("z", shape=N - 1) * pm.HalfNormal("s") * np.sqrt(1 + x[1:] ** 2)
    observe(pm.Normal("start") + pt.concatenate([[0.0], steps + pm.Normal("drift")]).cumsum())
    return "z start drift"


@style
def local_linear_trend():
    slope = pt.cumsum(pm.Normal("u", shape=N) * pm.HalfNormal("su"))
    observe(pt.cumsum(slope + pm.Normal("v", 0, pm.HalfNormal("sv"), shape=N)))
    return "u v"


@style
def integrated_walks_by_group():
    steps = pm.Normal("z", shape=(40, 3)) * pm.HalfNormal("s", shape=3)
    observe(steps.cumsum(axis=0).cumsum(axis=0).ravel() / 50)
    return "z"


@style
def walk_seen_twice():
    walk = pm.Deterministic("walk", pt.cumsum(pm.Normal("z", shape=60) * pm.HalfNormal("s")))
    pm.Normal("other", 2 * walk, 1, observed=Y[60:])
    observe(walk, Y[:60])
    return "z"


@style
def autoregression():
    rho = pm.Uniform("rho", -0.5, 0.5, shape=2)
    observe(pm.AR("w", rho, sigma=pm.HalfNormal("s"), init_dist=pm.Normal.dist(), shape=N))
    return "w"


@style
def observed_autoregression():
    rho, start = pm.Normal("rho", shape=3), pm.Normal.dist()
    pm.AR("y", rho, sigma=pm.HalfNormal("s"), constant=True, init_dist=start, observed=Y)
    return "rho"


@style
def shocks_through_a_scan():
    def step(shock, before, last, c, rho):
        return c + rho[0] * last + rho[1] * before + shock

    z, rho = pm.Normal("z", shape=42), pm.Normal("rho", 0, 0.3, shape=2)
    state = pytensor.scan(
        step,
        sequences=z[2:] * pm.HalfNormal("s"),
        outputs_info={"initial": z[:2], "taps": [-2, -1]},
        non_sequences=[pm.Normal("c"), rho / 2],
        return_updates=False,
    )
    observe(state, Y[:40])
    return "z c"


@style
def vector_states_in_a_scan():
    def step(shock, last, transition):
        return transition @ last + shock, last.sum()

    shocks = pm.Normal("z", shape=(20, 2)) * pm.HalfNormal("s", shape=2)
    transition = pm.Uniform("a", -0.5, 0.5, shape=(2, 2))
    states, sums = pytensor.scan(
        step, shocks, [pt.zeros(2), None], transition, return_updates=False
    )
    observe(states[:, 0] + sums, Y[:20])
    return "z"


@style
def density_derived_from_a_scan():
    def step(last, rho, s):
        state = pm.Normal.dist(rho * last, s)
        return state, pm.pytensorf.collect_default_updates([state])

    def walk(rho, s, size):
        return pytensor.scan(step, None, np.float64(0), [rho, s], n_steps=30)[0]

    w = pm.CustomDist("w", pm.Uniform("rho"), pm.HalfNormal("s"), dist=walk, shape=30)
    observe(w, Y[:30])
    return "w"


@style
def carried_over_predictor():
    def step(now, last, rate):
        return now + rate * last

    stock = pytensor.scan(step, x, np.float64(0), pm.Uniform("rate"), return_updates=False)
    observe(pm.Normal("b") * pt.tanh(stock))
    return "b"


@style
def multivariate_walk():
    start = pm.MvNormal.dist(np.zeros(2), np.eye(2))
    w = pm.MvGaussianRandomWalk("w", np.zeros(2), chol=correlated("l"), init_dist=start, steps=59)
    observe(w, Y.reshape(60, 2))
    return "w"


@style
def stochastic_differential_equation():
    def drift_and_noise(x, rate, s):
        return -rate * x, s

    parameters = (pm.HalfNormal("rate"), pm.HalfNormal("s"))
    observe(
        pm.EulerMaruyama("w", 0.1, drift_and_noise, parameters, init_dist=pm.Normal.dist(), shape=N)
    )
    return "w"


def kernel():
    return pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("ell", 2, 1))


@style
def latent_gp():
    observe(pm.gp.Latent(cov_func=kernel()).prior("f", TIME) + pm.Normal("c"), Y[:40])
    return "f_rotated_ c"


@style
def centred_gp():
    observe(pm.gp.Latent(cov_func=kernel()).prior("f", TIME, reparameterize=False), Y[:40])
    return "f"


@style
def marginal_gp_with_a_trend():
    trend = pm.gp.mean.Linear(pm.Normal("b", shape=1), pm.Normal("c"))
    gp = pm.gp.Marginal(mean_func=trend, cov_func=kernel())
    gp.marginal_likelihood("y", TIME, Y[:40], sigma=pm.HalfNormal("sigma"))
    return "b c"


@style
def hilbert_space_gp():
    observe(pm.gp.HSGP(m=[15], c=1.5, cov_func=kernel()).prior("f", x[:, None]))
    return "f_hsgp_coeffs"


@style
def horseshoe():
    scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=80)
    observe(np.random.default_rng(0).normal(size=(N, 80)) @ (pm.Normal("z", shape=80) * scales))
    return "z"


@style
def varying_noise():
    sigma = pt.exp(pm.Normal("g0") + pm.Normal("g1") * x) * pm.HalfNormal("s", shape=14)[ITEM]
    pm.Normal(
        "y", X @ pm.Normal("b", shape=3) + pm.Normal("u", shape=30)[SUBJECT], sigma, observed=Y
    )
    return "b u"


@style
def known_weights():
    tau = pm.HalfNormal("tau") * (1 + x**2)
    pm.Normal("y", X @ pm.Normal("b", shape=3) + pm.Cauchy("c", 0, 1), tau=tau, observed=Y)
    return "b"


@style
def measurement_error():
    truth = pm.Normal("truth", pm.Normal("m"), pm.HalfNormal("s"), shape=N)
    pm.Normal("x", truth, 0.3, observed=x)
    observe(pm.Normal("a") + pm.Normal("slope") * truth)
    return "m truth a"


@style
def factor_model():
    observe(pm.Normal("f", shape=(40, 2)) @ pm.Normal("w", shape=(2, 3)), X[:40])
    return "f"


@style
def multivariate_regression():
    mean = X[:60] @ pm.Normal("b", shape=(3, 2))
    pm.MvNormal("y", mean, chol=correlated("l"), observed=Y.reshape(60, 2))
    return "b"


@style
def precision_matrix():
    observe(X @ pm.MvNormal("b", np.ones(3), tau=X.T @ X * pm.HalfNormal("g")))
    return "b"


@style
def lognormal_response():
    pm.LogNormal("y", X @ pm.Normal("b", shape=3), pm.HalfNormal("s"), observed=np.exp(Y))
    return "b"


@style
def missing_responses():
    observe(X @ pm.Normal("b", shape=3), np.where(ITEM == 0, np.nan, Y))
    return "b y_unobserved"


@style
def flat_intercept():
    observe(pm.Flat("a") + pm.Normal("b") * x)
    return "a b"


@style
def likelihood_as_a_potential():
    pm.Potential("fit", pm.logp(pm.Normal.dist(X @ pm.Normal("b", shape=3), pm.HalfNormal("s")), Y))
    return "b"


@style
def indicators():
    observe(X @ (pm.Normal("b", shape=3) * pm.Bernoulli("included", 0.5, shape=3)))
    return "b"


@style
def change_point():
    level = pm.Normal("level", shape=2)
    observe(pt.switch(np.arange(N) % 4 < pm.DiscreteUniform("at", -3, 5), level[0], level[1]))
    return "level"


@style
def intrinsic_spatial():
    observe((pm.ICAR("phi", W=RING) * pm.HalfNormal("s"))[SUBJECT])
    return "phi"


@style
def conditional_spatial():
    phi = pm.CAR("phi", np.zeros(30), RING, pm.Uniform("alpha"), pm.HalfNormal("tau"))
    observe(phi[SUBJECT] + pm.Normal("c"))
    return "phi c"


@style
def matrix_normal():
    b = pm.MatrixNormal("b", np.zeros((3, 2)), rowcov=X.T @ X / N, colchol=correlated("l"))
    observe(X[:60] @ b, Y.reshape(60, 2))
    return "b"


@style
def kronecker_normal():
    covs = [X.T @ X / N * pm.HalfNormal("s"), np.eye(2) + 0.5]
    observe(pm.KroneckerNormal("b", np.zeros(6), covs=covs, sigma=0.1)[ITEM % 6])
    return "b"


@style
def named_dimensions():
    pm.modelcontext(None).add_coords({"row": range(N), "subject": range(30)})
    index = pmd.Data("index", SUBJECT, dims="row")
    u = pmd.ZeroSumNormal("u", core_dims="subject") * pmd.HalfNormal("s")
    mean = pmd.Normal("c") + u.isel(subject=index)
    pmd.Normal("y", mean, pmd.HalfNormal("sigma"), observed=pmd.as_xtensor(Y, dims=("row",)))
    return "u c"


@style
def beside_a_count_model():
    pm.Poisson("count", pt.exp(pm.Normal("rate")), observed=ITEM)
    observe(pm.Normal("b") * x)
    return "b"
