"""Which variables can join the Gaussian block, and why the others cannot."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pymc_bftest.model.density import Block, ModelDensity
from pymc_bftest.model.families import family_of
from pymc_bftest.model.structure.affine.degrees import Degree, combined


@dataclass(frozen=True)
class Membership:
    """``obstacles`` has a sentence for each variable that is left out, the most telling first."""

    members: list[str]
    obstacles: dict[str, str]


def choose_members(
    density: ModelDensity, degrees: Mapping[str, Degree], keep: Collection[str]
) -> Membership:
    """From the degree of each term of the log density."""
    entry, prior = {}, {}
    for block in density.blocks:
        if block.name in keep:
            prior[block.name] = f"'{block.name}' was asked to stay."
        elif not _has_gaussian_prior(block, degrees):
            prior[block.name] = _prior_obstacle(density, block)
        elif terms := [name for name, d in degrees.items() if block.name in d.nonlinear]:
            entry[block.name] = (
                f"'{block.name}' enters the density of '{terms[0]}', which is not linear and "
                "Gaussian in it."
            )
    overall = combined(degrees.values())
    sizes = {b.name: b.size for b in density.blocks if b.name not in entry | prior}
    members = overall.largest_compatible(sizes)
    for name in [name for name in sizes if name not in members]:
        partner = min(overall.multipliers_of(name).intersection(members))
        entry[name] = f"'{name}' multiplies '{partner}', so the model is not linear in both."
    return Membership(members, entry | prior)


def family(block: Block) -> str:
    op = getattr(block.rv.owner.op, "core_op", block.rv.owner.op)
    known = family_of(op)
    return known.name if known else type(op).__name__.removesuffix("RV")


def _has_gaussian_prior(block: Block, degrees: Mapping[str, Degree]) -> bool:
    own = degrees[block.name]
    if block.discrete or block.name in own.nonlinear:
        return False
    if block.name in own.present:
        return block.name in own.squared
    return any(block.name in d.squared | d.nonlinear for d in degrees.values())  # a flat prior


def _prior_obstacle(density: ModelDensity, block: Block) -> str:
    name = family(block)
    if name in ("Normal", "MvNormal") and density.model.rvs_to_transforms[block.rv] is not None:
        return f"'{block.name}' has a transform, which makes its prior other than Gaussian."
    return (
        f"'{block.name}' has a prior ({name}) that is not recognised as Gaussian, or as the "
        "model's one conjugate scale."
    )
