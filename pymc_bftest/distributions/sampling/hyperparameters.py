"""Moves a slab's own parameters with the excluded values integrated out.

Those values are draws from the slab. A thousand of them would pin its scale down, and NUTS, which
must hold them fixed, would then move it only a few percent at a time.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable as Tensor

from pymc_bftest.distributions.sampling.functions import State, StateFunction, total

PROPOSALS = 4
#: The optimal acceptance rate of a random walk in one dimension.
WALK_ACCEPTANCE = 0.44


class HyperparameterMove:
    """Random-walk Metropolis on each element of some variables, under the sum of ``terms``."""

    def __init__(
        self, sizes: Mapping[str, int], terms: Sequence[Tensor], compile_kwargs: Mapping[str, Any]
    ) -> None:
        self._elements = [(name, i) for name, size in sizes.items() for i in range(size)]
        self._log_density = StateFunction([total(terms)], compile_kwargs)
        self.start_chain()

    def start_chain(self) -> None:
        self._log_steps = np.zeros(len(self._elements))

    def __call__(self, state: State, rng: np.random.Generator, gain: float) -> State:
        """``gain`` is how fast the step sizes adapt: 0 after tuning."""
        current = float(self._log_density(state)[0])
        for j, (name, i) in list(enumerate(self._elements)) * PROPOSALS:
            value = np.array(state[name])
            value.flat[i] += math.exp(self._log_steps[j]) * rng.normal()
            proposal = state | {name: value}
            proposed = float(self._log_density(proposal)[0])
            accept = -rng.exponential() < proposed - current
            self._log_steps[j] += gain * (accept - WALK_ACCEPTANCE)
            if accept:
                state, current = proposal, proposed
        return state
