"""The prior of some variables as MCMC sees it: with orderings, bounds and prior Potentials."""

import numpy as np

from pymc_bftest.arguments import FloatArray
from pymc_bftest.audit.model_audit import Audit
from pymc_bftest.audit.restrictions import LinkedRestrictions
from pymc_bftest.errors import ImproperPriorError
from pymc_bftest.model.density import ModelDensity
from pymc_bftest.model.dists import random_ancestors
from pymc_bftest.model.prior_draws import PriorSampler
from pymc_bftest.model.quantities import Values


class RestrictedPrior:
    """The variables ``names``, and every other that their marginal prior depends on."""

    def __init__(
        self, audit: Audit, density: ModelDensity, names: list[str], rng: np.random.Generator
    ) -> None:
        model = density.model
        variables = random_ancestors([model[name] for name in names], model.observed_RVs)
        linked = LinkedRestrictions(audit.restrictions(density, rng), variables, model.observed_RVs)
        if improper := [rv.name for rv in audit.shared if rv in linked.variables]:
            raise ImproperPriorError(
                f"'{improper[0]}' has an improper prior, so the regions have no prior odds. Give "
                "it a proper prior on the scale of the effects you expect."
            )
        self.blocks = [block for block in density.blocks if block.rv in linked.variables]
        self.columns = density.columns_of([block.name for block in self.blocks])
        factors = [r.log_weight for r in linked.weighting if r.rv is None]
        terms = {block.name: density.terms[block.name] for block in self.blocks}
        terms |= {f"factor {i}": term for i, term in enumerate(density.in_values(factors))}
        #: Their log prior, up to a constant. It reads only ``columns``.
        self.density = density.with_terms(terms)
        self._outputs = [linked.log_weight, *(block.rv for block in self.blocks)]
        self._sampler = PriorSampler(density, linked.ascending)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Values, FloatArray | None]:
        """Evenly spread values and their log weights; None for those if the values are guesses."""
        log_weights, *values = self._sampler(self._outputs, n, rng, sobol=True)
        named = {block.name: x for block, x in zip(self.blocks, values, strict=True)}
        guessed = any(block.rv in self._sampler.guessed for block in self.blocks)
        return named, None if guessed else np.where(np.isnan(log_weights), -np.inf, log_weights)
