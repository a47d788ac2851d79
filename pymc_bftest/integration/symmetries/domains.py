"""Integrates one fundamental domain of a symmetry, and counts its images."""

from collections.abc import Callable
from dataclasses import replace

from pymc_bftest.estimators.estimate import Declined, Estimate
from pymc_bftest.estimators.integrand import Integrand
from pymc_bftest.estimators.modes.search import ModeHints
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
    if integrand.hints.has_cells:
        return None
    if not (runs := chains):
        if not find or (explored := find(0)) is None:
            return None
        runs = Chains(promising(target, explored), [])
    if rotation := find_rotation(model, runs):
        return rotation
    switches = [LabelSwitches(model).ordering(runs), SignSwitches(model).one_side(runs)]
    most = max(filter(None, switches), key=lambda domain: domain.count, default=None)
    if most or not find:
        return most
    return find_circles(model, runs, lambda: likeliest(target, chains, find(0)))


def in_domain(
    domain: Domain | None,
    estimator: Callable[[Integrand], Estimate | Declined],
    integrand: Integrand,
) -> Estimate | Declined:
    """All the integrand's points are moved into ``domain``, whose target has the same integral."""
    chains, find = integrand.chains, integrand.explored_runs
    if chains and isinstance(domain, OneSide):
        some = chains.points[0, :: 1 + chains.size // 400]
        gains = domain.target(integrand.target).log_density(domain.impose(some))
        if (gains - integrand.target.log_density(some)).std() > LARGEST_DISTORTION:
            # These images lie beside the mode of the draws, so they are modes like any other.
            integrand = replace(integrand, suspects=domain.asymmetric_images(some[-1]))
            domain = domain.exact_part()
    if not domain:
        return estimator(integrand)
    suspects = integrand.suspects
    within = replace(
        integrand,
        target=domain.target(integrand.target),
        chains=chains and chains.moved_to(domain.impose(chains.flat), chains.names),
        hints=integrand.hints if isinstance(domain, OneSide) else ModeHints(),
        explored_runs=find and mapped(find, domain.impose),
        suspects=None if suspects is None else domain.impose(suspects),
    )
    if isinstance(estimate := estimator(within), Declined):
        return estimate
    # Points from one domain are no sample of the whole density.
    return replace(estimate, draw=None).described(f", counting {domain}")
