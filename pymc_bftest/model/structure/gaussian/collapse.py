"""A model with its Gaussian block, and a conjugate scale, integrated out."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.groups.conjugate import conjugate_scale
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.families import family_of
from pymc_bftest.model.ops import core_op
from pymc_bftest.model.structure.affine.degrees import Degree, combined
from pymc_bftest.model.structure.gaussian.block import GaussianBlock
from pymc_bftest.model.structure.gaussian.recorded import RecordedTerms
from pymc_bftest.model.structure.reduction import Reduction
from pymc_bftest.results.numbers import counted, listed


@dataclass(frozen=True, kw_only=True)
class GaussianReduction(Reduction):
    """The ``given`` columns of ``block`` are the kept ones, or that of a conjugate scale.

    ``obstacle`` says why variables remain, in a sentence that names one. It is empty if none does.
    """

    block: GaussianBlock
    obstacle: str = ""
    exact_conditional: bool = True


def collapse_gaussian(
    density: ModelDensity, *, keep: Collection[str] = (), recorded: RecordedTerms | None = None
) -> GaussianReduction:
    """Integrate out the variables in which the model is linear and Gaussian, given the rest.

    If only a conjugate scale then remains, it goes too. ``keep`` names variables that must stay.

    Raises
    ------
    UnsupportedModelError
        If there is nothing to integrate out. The message names the variable in the way.
    """
    recorded = recorded or RecordedTerms(density)
    terms, degrees = recorded.terms, recorded.degrees
    obstacles = _obstacles(recorded, keep)
    obstacle = next(iter(obstacles.values()), "")
    members = [name for name in recorded.inputs if name not in obstacles]
    remaining = [block for block in density.blocks if block.name in obstacles]
    sign = _conjugate_sign(remaining, keep)
    useful = not remaining or _reaches_the_data(density, degrees, members)
    if not useful and not sign:
        raise UnsupportedModelError(obstacle)

    clause = _listed(density, members)
    involved = {name: terms[name] for name in terms if degrees[name].present.intersection(members)}
    others = [term for name, term in terms.items() if name not in involved]
    try:
        block = GaussianBlock(recorded.recording, members, involved, others)
    except UnsupportedModelError as error:
        message = f"{clause or 'The model'} could not be integrated out. {error}"
        raise UnsupportedModelError(message) from None
    if not remaining:
        value = float(block.log_marginal(np.zeros((1, 0)))[0])
        return _closed_form(clause, block, value, 0.0, lambda size, rng: np.zeros((size, 0)))
    if sign and (scale := conjugate_scale(block.log_marginal, sign)):
        clause = " and ".join(filter(None, [clause, f"the conjugate scale '{remaining[0].name}'"]))
        return _closed_form(clause, block, *scale)
    if sign and members:
        obstacle = (
            f"'{remaining[0].name}' is not a conjugate scale: that is a precision with a Gamma "
            "prior, or a variance with an InverseGamma prior, which scales the Gaussian priors as "
            "it does the noise."
        )
    if not useful:
        raise UnsupportedModelError(obstacle)
    return GaussianReduction(
        kept=block.given,
        target=Target(dim=len(block.given), log_density=block.log_marginal, cost=block.cost),
        description=f"{clause} integrated out exactly",
        full_points=block.full_points,
        block=block,
        obstacle=obstacle,
    )


def _obstacles(recorded: RecordedTerms, keep: Collection[str]) -> dict[str, str]:
    """A sentence for each variable that cannot join the block, the most informative first."""
    density, degrees = recorded.density, recorded.degrees
    entry, prior = {}, {}
    for block in density.blocks:
        name = block.name
        if name in keep:
            prior[name] = (
                f"'{name}' cannot be integrated out, because its value is needed: for its sign or "
                "indicator, for a test, or at a step in the density."
            )
        elif not recorded.has_gaussian_prior(block):
            prior[name] = _prior_obstacle(density, block)
        elif terms := [term for term, degree in degrees.items() if name in degree.nonlinear]:
            entry[name] = (
                f"'{name}' enters the density of '{terms[0]}', which is not linear and Gaussian "
                "in it."
            )
    overall = combined(degrees.values())
    sizes = {b.name: b.size for b in density.blocks if b.name not in entry | prior}
    members = overall.largest_compatible(sizes)
    for name in [name for name in sizes if name not in members]:
        partner = min(overall.multipliers_of(name).intersection(members))
        entry[name] = f"'{name}' multiplies '{partner}', so the model is not linear in both."
    return entry | prior


def _prior_obstacle(density: ModelDensity, block: Block) -> str:
    op = core_op(block.rv.owner.op)
    name = family.name if (family := family_of(op)) else type(op).__name__.removesuffix("RV")
    if name in ("Normal", "MvNormal") and density.model.rvs_to_transforms[block.rv] is not None:
        return f"'{block.name}' has a transform, which makes its prior other than Gaussian."
    return (
        f"'{block.name}' has a prior ({name}) that is not recognised as Gaussian, or as the "
        "model's one conjugate scale."
    )


def _conjugate_sign(remaining: list[Block], keep: Collection[str]) -> int:
    """1 if only a scalar with a gamma prior remains, -1 with an inverse gamma one; else 0."""
    if len(remaining) != 1 or remaining[0].size != 1 or remaining[0].name in keep:
        return 0
    family = family_of(core_op(remaining[0].rv.owner.op))
    return family.conjugate_power if family else 0


def _reaches_the_data(
    density: ModelDensity, degrees: Mapping[str, Degree], members: list[str]
) -> bool:
    """Whether the block is more than a few means above the groups of a non-Gaussian model."""
    likelihoods = (*density.model.observed_RVs, *density.model.potentials)
    present = combined(degrees[variable.name] for variable in likelihoods).present
    return not present.isdisjoint(members) or 2 * len(density.columns_of(members)) >= density.dim


def _closed_form(
    clause: str,
    block: GaussianBlock,
    value: float,
    error: float,
    draw_given: Callable[[int, np.random.Generator], FloatArray],
) -> GaussianReduction:
    return GaussianReduction(
        kept=np.arange(0),
        target=Target(dim=0, log_density=lambda points: np.full(len(points), value), cost=1.0),
        description=f"{clause} integrated out exactly" if clause else "no free variables",
        error=error,
        full_points=lambda points, rng: block.full_points(draw_given(len(points), rng), rng),
        block=block,
    )


def _listed(density: ModelDensity, names: list[str]) -> str:
    more = f", {len(names) - 6} more" * (len(names) > 6)
    size = counted(len(density.columns_of(names)), "value")
    return f"{listed(names[:6])}{more} ({size})" if names else ""
