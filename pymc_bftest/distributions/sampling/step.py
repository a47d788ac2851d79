"""The step method that ``pm.sample()`` assigns to our priors."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from pymc_bftest.distributions.reading import lone_indicators, variables_of_our_step
from pymc_bftest.distributions.sampler_guard import claims
from pymc_bftest.distributions.sampling.functions import State


class CoefficientStep(BlockedStep):
    """Moves every spike-and-slab and two-sided nonlocal variable of a model.

    It also shifts location parameters that other steps own, such as an intercept, to make room
    for a move. Every update leaves the joint posterior invariant, so any steps can run beside it.
    """

    # pm.sample refuses options under a name that no step has. Under this one, a call that passed
    # target_accept still runs when we take the model's only variable.
    name = "nuts"
    _state_class = StepMethodState

    def __init__(
        self,
        vars: Any = None,
        *,
        model: pm.Model | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        rng: Any = None,
        **nuts_options: Any,
    ) -> None:
        from pymc_bftest.distributions.sampling.planning import build_samplers  # loads numba

        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars or variables_of_our_step(model), model)
        self.rng = get_random_generator(rng)
        self.samplers = build_samplers(model, compile_kwargs or {})
        lone = lone_indicators(model)
        self._gibbs = lone and pm.BinaryGibbsMetropolis(
            lone, model=model, compile_kwargs=compile_kwargs
        )
        # Code written for NUTS reads this statistic, so it is given when there is no NUTS.
        alone = set(model.continuous_value_vars) <= set(self.vars)
        self._stats = {"diverging": False} if alone else {}
        self.stats_dtypes = [dict.fromkeys(self._stats, bool)]
        self.stats_dtypes_shapes: dict[str, Any] = dict.fromkeys(self._stats, (bool, []))
        self._compile(nuts_options.get("initial_point") or model.initial_point())

    def _compile(self, point: State) -> None:
        """One discarded update, so that worker processes inherit the compiled code."""
        self.setup_chain(np.random.default_rng(0), 0, 0)
        self.step(point)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if self._gibbs:
            self._gibbs.setup_chain(self.rng, tune, draws)
        for sampler in self.samplers:
            sampler.start_chain(tune, self.rng)

    def step(self, point: State) -> tuple[State, list[dict[str, Any]]]:
        if self._gibbs:
            point = self._gibbs.step(point)[0]
        # Proposals may overflow the model's density. They are then rejected.
        with np.errstate(all="ignore"):
            for sampler in self.samplers:
                point = sampler.update(point, self.rng)
        return point, [dict(self._stats)]

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.IDEAL if claims(var) else Competence.INCOMPATIBLE
