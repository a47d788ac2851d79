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

from pymc_bftest.model.batched.program import Traced, placeholder, traced
from pymc_bftest.model.batched.tracing import Tracer, scan_states
from pymc_bftest.model.structure.affine.recording import Recording, Role, Step


class RecursionRecording(Recording):
    def evaluate(self, node: Apply, inputs: list[Any]) -> list[Any]:
        op = node.op
        if not isinstance(op, Scan) or not traced(inputs) or (taps := _taps(op, inputs)) is None:
            return super().evaluate(node, inputs)
        values = Tracer().evaluate(node, inputs)
        depths = [-min(lags) for lags in taps]
        if len(traced(values)) < len(values):
            return super().evaluate(node, inputs)
        states = [
            self._note(node, Traced(itemgetter(slice(depth, None)), value), Role.STATE, inputs)
            for value, depth in zip(values, depths, strict=False)
        ]
        given = dict(zip(node.inputs, inputs, strict=True))
        symbols = [v.type.clone(shape=(None, *v.type.shape[1:]))() for v in node.outputs]
        histories, updates = _all_steps_at_once(node, symbols, int(inputs[0]))
        given |= dict(zip(symbols, states, strict=False))
        results = self.trace([*histories, *updates], given)

        count = len(states)
        equations = [*states, *results[count : 2 * count]]
        recursion = self._note(node, placeholder(np.zeros(())), Role.RECURSION, equations)
        return [
            self._note(node, Traced(np.asarray, result), Role.BROADCAST, [result, recursion])
            if isinstance(result, Traced)
            else result
            for result in [*results[:count], *results[2 * count :]]
        ]

    def _note(self, node: Apply, output: Traced, role: Role, operands: list[Any]) -> Traced:
        self.steps[output] = Step(node, operands, output, 0, role, operands, [])
        return output


def _taps(op: Scan, inputs: list[Any]) -> list[tuple[int, ...]] | None:
    """Each state's lags; None unless it runs forward for a fixed number of steps, and keeps all."""
    lengths = [inputs[0], *op.outer_nitsot(inputs)]
    if (states := scan_states(op, inputs)) is None or traced(lengths):
        return None
    lengths += [buffer.shape[0] + min(lags) for buffer, lags in zip(*states, strict=True)]
    return states[1] if len(set(map(int, lengths))) == 1 else None


def _all_steps_at_once(
    node: Apply, states: list[Variable], n: int
) -> tuple[list[Variable], list[Variable]]:
    """Each state with its initial values in front, and the body's outputs given the states."""
    op, histories, lagged = node.op, [], []
    for state, buffer, lags in zip(states, *scan_states(op, node.inputs) or (), strict=False):
        depth = -min(lags)
        histories.append(history := pt.concatenate([buffer[:depth], state]))
        lagged += [history[depth + lag : depth + lag + n] for lag in lags]
    sequences = [sequence[:n] for sequence in op.outer_seqs(node.inputs)]
    arguments = [*sequences, *lagged, *op.outer_non_seqs(node.inputs)]
    # The body itself is frozen, and vectorising a shape in it needs a copy that can be cloned.
    copies = [variable.type() for variable in op.inner_inputs]
    outputs = vectorize_graph(
        list(op.fgraph.bind(copies)), dict(zip(copies, arguments, strict=True))
    )
    return histories, [
        output if output.ndim > inner.ndim else pt.alloc(output, n, *output.shape)
        for output, inner in zip(outputs, op.inner_outputs, strict=True)
    ]
