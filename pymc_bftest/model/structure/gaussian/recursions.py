"""Records a scan as equations between its states, which are as sparse as the recursion is.

Written out in its shocks, each state would depend on all earlier ones.
"""

from operator import itemgetter
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.scan.op import Scan

from pymc_bftest.model.batched import scans
from pymc_bftest.model.batched.program import Traced, placeholder
from pymc_bftest.model.batched.tracing import Tracer
from pymc_bftest.model.structure.affine.recording import Recording, Role, Step, traced


class RecursionRecording(Recording):
    def evaluate(self, node: Apply, inputs: list[Any]) -> list[Any]:
        op = node.op
        if not isinstance(op, Scan) or not traced(inputs) or not _is_plain(op, inputs):
            return super().evaluate(node, inputs)
        values = Tracer().evaluate(node, inputs)
        depths = [-min(lags) for lags in scans.taps(op)]
        if len(traced(values)) < len(values):
            return super().evaluate(node, inputs)
        states = [
            self._note(node, Traced(itemgetter(slice(depth, None)), value), Role.STATE, inputs)
            for value, depth in zip(values, depths, strict=False)
        ]
        given = dict(zip(node.inputs, inputs, strict=True))
        symbols = [
            output.type.clone(shape=(None, *output.type.shape[1:]))() for output in node.outputs
        ]
        histories, updates = _all_steps_at_once(node, symbols, depths, int(inputs[0]))
        given |= dict(zip(symbols, states, strict=False))
        results = self.trace([*histories, *updates], given)

        count = len(states)
        equations = [*states, *results[count : 2 * count]]
        tie = self._note(node, placeholder(np.zeros(())), Role.RECURSION, equations)
        return [
            self._note(node, Traced(np.asarray, result), Role.BROADCAST, [result, tie])
            if isinstance(result, Traced)
            else result
            for result in [*results[:count], *results[2 * count :]]
        ]

    def _note(self, node: Apply, output: Traced, role: Role, operands: list[Any]) -> Traced:
        self.steps[output] = Step(node, operands, output, 0, role, operands, [])
        return output


def _is_plain(op: Scan, inputs: list[Any]) -> bool:
    """Whether it runs forward for a fixed number of steps, and keeps them all."""
    lengths = [inputs[0], *op.outer_nitsot(inputs)]
    if not scans.is_forward(op) or traced(lengths):
        return False
    lengths += [
        b.shape[0] + min(t) for b, t in zip(scans.buffers(op, inputs), scans.taps(op), strict=True)
    ]
    return len(set(map(int, lengths))) == 1


def _all_steps_at_once(
    node: Apply, states: list[Variable], depths: list[int], n: int
) -> tuple[list[Variable], list[Variable]]:
    """Each state with its initial values in front, and the body's outputs given the states."""
    op = node.op
    histories = [
        pt.concatenate([buffer[:depth], state])
        for buffer, depth, state in zip(
            scans.buffers(op, node.inputs), depths, states, strict=False
        )
    ]
    lagged = [
        history[depth + lag : depth + lag + n]
        for history, depth, lags in zip(histories, depths, scans.taps(op), strict=True)
        for lag in lags
    ]
    sequences = [sequence[:n] for sequence in op.outer_seqs(node.inputs)]
    arguments = [*sequences, *lagged, *op.outer_non_seqs(node.inputs)]
    # The body itself is frozen, and vectorising a shape in it needs a copy that can be cloned.
    holes = [variable.type() for variable in op.inner_inputs]
    outputs = vectorize_graph(list(op.fgraph.bind(holes)), dict(zip(holes, arguments, strict=True)))
    return histories, [
        output if output.ndim > inner.ndim else pt.alloc(output, n, *output.shape)
        for output, inner in zip(outputs, op.inner_outputs, strict=True)
    ]
