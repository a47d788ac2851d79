"""A model with its Gaussian block, and a conjugate scale, integrated out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.estimators.sparse_gaussian import GammaKernel, fit_gamma_kernel
from pymc_bftest.estimators.target import Target
from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.structure.affine.degrees import Degree, degrees_of
from pymc_bftest.model.structure.affine.recording import Recording
from pymc_bftest.model.structure.gaussian.block import GaussianBlock
from pymc_bftest.model.structure.gaussian.membership import Membership, choose_members, family
from pymc_bftest.model.structure.gaussian.originals import OriginalTerms
from pymc_bftest.model.structure.gaussian.recursions import RecursionRecording
from pymc_bftest.model.structure.gaussian.restating import restated_terms
from pymc_bftest.model.structure.gaussian.squares import NotSquaresError
from pymc_bftest.model.structure.reduction import Reduction

#: Priors that can be conjugate: 1 if for a precision, -1 if for a variance.
CONJUGATE = {"Gamma": 1, "Exponential": 1, "InverseGamma": -1}


@dataclass(frozen=True)
class ConjugateScale:
    """The posterior of a scale, whose log precision is ``sign`` times its unconstrained value."""

    name: str
    sign: int
    kernel: GammaKernel


@dataclass(frozen=True, kw_only=True)
class GaussianReduction(Reduction):
    """A `Reduction` that can also restore what it integrated out.

    Attributes
    ----------
    block : GaussianBlock
        Its ``given`` columns are the kept ones, or that of the conjugate scale.
    scale : ConjugateScale or None
    obstacle : str
        Why variables remain, in a sentence that names one. Empty if none does.
    """

    block: GaussianBlock
    scale: ConjugateScale | None = None
    obstacle: str = ""

    def complete(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        return _draw_conditional(self.block, self.scale, points, rng)


def _draw_conditional(
    block: GaussianBlock, scale: ConjugateScale | None, points: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """The density's points, with the missing columns drawn given these kept ones."""
    if scale:
        points = scale.sign * scale.kernel.draw(len(points), rng)[:, None]
    return block.join(points, block.draw(points, rng)[:, 0])


def collapse_gaussian(density: ModelDensity, *, keep: Collection[str] = ()) -> GaussianReduction:
    """Integrate out the variables in which the model is linear and Gaussian, given the rest.

    If only a conjugate scale then remains, it goes too. ``keep`` names variables that must stay.

    Raises
    ------
    UnsupportedModelError
        If there is nothing to integrate out. The message names the variable in the way.
    """
    recording = RecursionRecording(density)
    graphs = density.terms | restated_terms(density)
    terms = dict(zip(graphs, recording.record(list(graphs.values())), strict=True))
    variables = {b.name: x for b, x in zip(density.blocks, recording.inputs, strict=True)}
    degrees = dict(zip(terms, degrees_of(recording, list(terms.values()), variables), strict=True))
    membership = choose_members(density, degrees, keep)
    obstacle = next(iter(membership.obstacles.values()), "")
    remaining = [b for b in density.blocks if b.name in membership.obstacles]
    candidate = remaining[0] if _may_be_conjugate(remaining, keep) else None
    useful = not remaining or _reaches_the_data(density, degrees, membership)
    if not useful and not candidate:
        raise UnsupportedModelError(obstacle)

    block = _read_block(recording, terms, degrees, membership)
    clause = _listed(density, block.names)
    if not remaining:
        return _closed_form(float(block.log_marginal(np.zeros((1, 0)))[0]), clause, block)
    if candidate and (scale := _conjugate_scale(candidate, block)):
        clause = " and ".join(filter(None, [clause, f"the conjugate scale '{scale.name}'"]))
        return _closed_form(scale.kernel.log_integral, clause, block, scale)
    if candidate and len(block.names):
        obstacle = (
            f"'{candidate.name}' is not a conjugate scale: that is a precision with a Gamma prior, "
            "or a variance with an InverseGamma prior, which scales the Gaussian priors as it does "
            "the noise."
        )
    if not useful:
        raise UnsupportedModelError(obstacle)
    return GaussianReduction(
        kept=block.given,
        target=Target(dim=len(block.given), log_density=block.log_marginal, cost=block.cost),
        description=f"{clause} integrated out exactly",
        full_points=partial(_draw_conditional, block, None),
        exact_conditional=True,
        block=block,
        obstacle=obstacle,
    )


def _reaches_the_data(
    density: ModelDensity, degrees: Mapping[str, Degree], membership: Membership
) -> bool:
    """Whether the block is more than a few means above the groups of a non-Gaussian model."""
    members, model = set(membership.members), density.model
    likelihoods = [degrees[v.name] for v in (*model.observed_RVs, *model.potentials)]
    size = sum(block.size for block in density.blocks if block.name in members)
    return any(members & degree.present for degree in likelihoods) or 2 * size >= density.dim


def _read_block(
    recording: Recording,
    terms: Mapping[str, Any],
    degrees: Mapping[str, Degree],
    membership: Membership,
) -> GaussianBlock:
    names = membership.members
    involved = [name for name in terms if degrees[name].present.intersection(names)]
    inside = [terms[name] for name in involved]
    outside = [term for name, term in terms.items() if name not in involved]
    originals = OriginalTerms(recording, involved)
    try:
        return GaussianBlock(recording, names, inside, outside, originals)
    except NotSquaresError:
        reason = "The density has a term that is linear in it, outside any square."
    except UnsupportedModelError as error:
        reason = str(error)
    raise UnsupportedModelError(
        f"{_listed(recording.density, names) or 'The model'} could not be integrated out. {reason}"
    )


def _may_be_conjugate(remaining: list[Block], keep: Collection[str]) -> bool:
    if len(remaining) != 1:
        return False
    (block,) = remaining
    return block.size == 1 and block.name not in keep and family(block) in CONJUGATE


def _conjugate_scale(variable: Block, block: GaussianBlock) -> ConjugateScale | None:
    sign = CONJUGATE[family(variable)]
    kernel = fit_gamma_kernel(lambda v: block.log_marginal(sign * v[:, None]))
    return ConjugateScale(variable.name, sign, kernel) if kernel else None


def _closed_form(
    value: float, clause: str, block: GaussianBlock, scale: ConjugateScale | None = None
) -> GaussianReduction:
    return GaussianReduction(
        kept=np.arange(0),
        target=Target(dim=0, log_density=lambda points: np.full(len(points), value), cost=1.0),
        description=f"{clause} integrated out exactly" if clause else "no free variables",
        error=scale.kernel.misfit if scale else 0.0,
        full_points=partial(_draw_conditional, block, scale),
        exact_conditional=True,
        block=block,
        scale=scale,
    )


def _listed(density: ModelDensity, names: list[str]) -> str:
    size = sum(block.size for block in density.blocks if block.name in names)
    shown = [f"'{name}'" for name in names[:6]] + [f"{len(names) - 6} more"] * (len(names) > 6)
    return f"{', '.join(shown)} ({size:,} value{'s' * (size != 1)})" if names else ""
