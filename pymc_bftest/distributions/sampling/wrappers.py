"""Which distributions built from a nonlocal prior our step can sample.

It proposes each element anew, on its own. That crosses a zero which lies at a value of one element,
but not one at a difference of two, and it finds no atom that it was not told of.
"""

from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_bftest.audit.refusals import check_no_atoms, check_smooth
from pymc_bftest.distributions.reading import has_atom, has_two_sides, our_parts
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.model.dims import has_dims
from pymc_bftest.model.dists import Dist, read_dist
from pymc_bftest.model.partitions import as_nonlocal


def check_wrappers(rv: Tensor) -> None:
    if has_atom(rv):
        raise UnsupportedModelError(
            f"'{rv.name}' has SpikeAndSlab.dist() inside its prior, where no sampler would find "
            'the atom. Write bft.SpikeAndSlab("name", slab=...), and build on that variable in a '
            "pm.Deterministic."
        )
    if as_nonlocal(rv) or not has_two_sides(rv):
        return
    dist = read_dist(rv)
    check_no_atoms(rv.name, dist)
    if has_dims(rv) or not all(map(_is_elementwise, dist.parts())):
        raise UnsupportedModelError(
            f"'{rv.name}' has a nonlocal prior inside its {dist.name}, where the sampler could not "
            "move between the two sides of the zero. Make it a variable of its own, and build on "
            'it in a pm.Deterministic: a random walk is bft.Moment("steps", shape=n).cumsum().'
        )
    check_smooth(rv.name, dist)


def _is_elementwise(dist: Dist) -> bool:
    if not our_parts(dist.rv) or as_nonlocal(dist.rv):
        return not dist.in_loop
    if dist.marginalised or dist.partial:
        return False
    if dist.formula is None:
        return dist.kind in ("Mixture", "Truncated")
    return all(isinstance(step.owner.op, Elemwise | DimShuffle) for step in dist.formula_steps())
