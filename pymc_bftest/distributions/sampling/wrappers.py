"""Which distributions built from a nonlocal prior our step can sample.

It proposes each element anew, on its own. That crosses a zero which lies at a value of one element,
but not one at a difference of two, and it finds no atom that it was not told of.
"""

from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable as Tensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_bftest.distributions.reading import as_nonlocal, has_atom, has_two_sides, our_parts
from pymc_bftest.errors import UnsupportedModelError
from pymc_bftest.graph.audit.laws import Law, random_parents, read_law
from pymc_bftest.graph.audit.refusals import check_no_atoms, check_smooth
from pymc_bftest.graph.plain import has_dims


def check_wrappers(rv: Tensor) -> None:
    if has_atom(rv):
        raise UnsupportedModelError(
            f"'{rv.name}' has SpikeAndSlab.dist() inside its prior, where no sampler would find "
            'the atom. Write bft.SpikeAndSlab("name", slab=...), and build on that variable in a '
            "pm.Deterministic."
        )
    if as_nonlocal(rv) or not has_two_sides(rv):
        return
    law = read_law(rv)
    check_no_atoms(rv.name, law)
    if has_dims(rv) or not all(map(_is_elementwise, law.parts())):
        raise UnsupportedModelError(
            f"'{rv.name}' has a nonlocal prior inside its {law.name}, where the sampler could not "
            "move between the two sides of the zero. Make it a variable of its own, and build on "
            'it in a pm.Deterministic: a random walk is bft.Moment("steps", shape=n).cumsum().'
        )
    check_smooth(rv.name, law)


def _is_elementwise(law: Law) -> bool:
    if not our_parts(law.rv) or as_nonlocal(law.rv):
        return not law.in_loop
    if law.marginalised or law.partial:
        return False
    if law.formula is None:
        return law.kind in ("Mixture", "Truncated")
    given = [parameter.value for parameter in law.parameters]
    sources = random_parents([law.formula], given)
    return all(
        isinstance(variable.owner.op, Elemwise | DimShuffle)
        for variable in ancestors([law.formula], [*given, *sources])
        if variable not in sources and random_parents([variable], given)
    )
