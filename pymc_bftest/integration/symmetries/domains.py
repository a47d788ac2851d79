"""Integrates one fundamental domain of a symmetry, and counts its images."""

from collections.abc import Callable
from dataclasses import replace

from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.search import ModeHints
from pymc_bftest.estimators.smc.estimator import sequential_monte_carlo
from pymc_bftest.estimators.smc.exploration import promising
from pymc_bftest.estimators.smc.survey import likeliest, mapped
from pymc_bftest.integration.reduced_model import ReducedModel
from pymc_bftest.integration.symmetries.circles import Recut, find_circles
from pymc_bftest.integration.symmetries.labels import LabelSwitches, Ordering
from pymc_bftest.integration.symmetries.rotations import Triangular, find_rotation
from pymc_bftest.integration.symmetries.signs import OneSide, SignSwitches
from pymc_bftest.numerics.chains import Chains

#: Draws stand for a folded density if its log over theirs has at most this standard deviation.
LARGEST_DISTORTION = 0.3

type Domain = Triangular | Ordering | OneSide | Recut


def find_domain(model: ReducedModel, integrand: Integrand) -> Domain | None:
    """Of a symmetry that the chains do not cross freely: the draws', or else an exploration's."""
    target, chains, find = integrand.target, integrand.chains, integrand.explored_runs
    if not find or model.is_generalised_linear:
        return None
    if not (runs := chains):
        if (explored := find(0)) is None:
            return None
        runs = Chains(promising(target, explored), [])
    if rotation := find_rotation(model, runs):
        return rotation
    switches = [LabelSwitches(model).ordering(runs), SignSwitches(model).one_side(runs)]
    most = max(filter(None, switches), key=lambda domain: domain.count, default=None)
    return most or find_circles(model, runs, lambda: likeliest(target, chains, find(0)))


def in_domain(
    domain: Domain | None,
    estimator: Callable[[Integrand], Estimate | Declined],
    integrand: Integrand,
) -> Estimate | Declined:
    """All the integrand's points are moved into ``domain``, whose target has the same integral."""
    chains, find = integrand.chains, integrand.explored_runs
    if not (domain and find):
        return estimator(integrand)
    within = replace(
        integrand,
        target=domain.target(integrand.target),
        chains=chains and chains.moved_to(domain.impose(chains.flat), chains.names),
        hints=integrand.hints if isinstance(domain, OneSide) else ModeHints(),
        explored_runs=mapped(find, domain.impose),
    )
    if chains and within.chains and isinstance(domain, OneSide):
        # A mirror image that lies beside the draws' mode, and not on it, is more than they sample.
        some, folded = (each.points[0, :: 1 + each.size // 400] for each in (chains, within.chains))
        gains = within.target.log_density(folded) - integrand.target.log_density(some)
        if gains.std() > LARGEST_DISTORTION:
            within = replace(within, chains=replace(within.chains, approximate=True))
            estimator = sequential_monte_carlo
    if isinstance(estimate := estimator(within), Declined):
        return estimate
    # Points from one domain are no sample of the whole density.
    return replace(estimate, draw=None).described(f", counting {domain}")
