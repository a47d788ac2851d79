import pytensor.sparse  # noqa: F401  (defines StructuredDot)
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.op import Op

from pymc_bftest.model import ops

pytestmark = pytest.mark.internals


def subclasses(kind):
    return {kind, *(each for child in kind.__subclasses__() for each in subclasses(child))}


def test_every_classified_name_is_a_class_of_this_pytensor():
    kinds = [value for name, value in vars(ops).items() if name.isupper() and name[0] != "_"]
    names = {name for kind in kinds for name in kind}
    assert len(names) > 40
    assert names <= {kind.__name__ for kind in subclasses(Op)}


def test_a_table_finds_the_nearest_base_but_not_a_users_subclass():
    class Mine(CheckParameterValue):
        pass

    table = ops.OpTable({"CAReduce": 1, "CheckAndRaise": 2, "Op": 3})
    assert table.find(pt.vector().sum().owner.op) == 1
    assert table.find(CheckParameterValue("x > 0")) == 2
    assert table.find(Mine("x > 0")) is None
