"""What is assumed about the internals of PyMC and PyTensor."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import applys_between
from pytensor.raise_op import CheckAndRaise

from pymc_bftest.model import compat

pytestmark = pytest.mark.internals


def test_the_parts_and_the_axis_of_a_join():
    parts = [pt.matrix(), pt.matrix()]
    node = pt.concatenate(parts, axis=1).owner
    assert node.inputs[compat.joined_inputs(node.op)] == parts
    assert compat.join_axis(node.op, [getattr(v, "data", None) for v in node.inputs]) == 1
    node = pt.stack([pt.scalar(), pt.scalar()]).owner
    assert node.inputs[compat.joined_inputs(node.op)] == node.inputs
    assert compat.join_axis(node.op, [5, 5]) == 0


def test_only_the_check_of_a_zero_sum_is_taken_for_one():
    def found(dist):
        ops = (node.op for node in applys_between([], [pm.logp(dist, pt.matrix())]))
        return [compat.is_zero_sum_check(op) for op in ops if isinstance(op, CheckAndRaise)]

    assert any(found(pm.ZeroSumNormal.dist(shape=(2, 3), n_zerosum_axes=2)))
    assert found(pm.Normal.dist(0, pt.scalar())) == [False]


def test_an_interrupt_before_any_draw_is_told_from_another_error():
    def sample(error):
        def callback(**_):
            raise error

        with pm.Model(), pytest.raises(ValueError) as caught:
            pm.Normal("x")
            step = pm.Slice(compile_kwargs={"mode": "FAST_COMPILE"})
            pm.sample(step=step, cores=1, callback=callback, quiet=True, progressbar=False)
        return caught.value

    assert compat.was_interrupted(sample(KeyboardInterrupt))
    assert not compat.was_interrupted(sample(ValueError("Not enough samples")))


def test_a_model_with_initial_values_can_be_copied():
    with pm.Model() as model:
        x = pm.Normal("x", initval=np.float64(2))
    assert len(compat.graph_of(model).outputs) == 1
    assert model.rvs_to_initial_values[x] == 2
