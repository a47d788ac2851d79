"""Weighted tempered Gibbs sampling (Zanella and Roberts, 2019) on random neighbourhoods.

In each round a chain draws a neighbourhood: its own terms, and each other term j with probability
u[j]. Given the neighbourhood the posterior is unchanged, except that j's odds are divided by u[j].
So a round costs the same whatever the number of terms, and the chain is still exact.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.numerics.compiling import Mapper
from pymc_bftest.selection.marginals.least_squares import SubsetScorer
from pymc_bftest.selection.search.kernels import jump
from pymc_bftest.selection.search.partners import joint_additions
from pymc_bftest.selection.search.scanning import MOST_MEMBERS_TRIED, Scanner
from pymc_bftest.selection.space import ModelSpace, from_marks, stacked

CHAINS = 16
#: The length of a round, in which an undecided member leaves about this many times.
ROUND_LENGTH = 40.0
SNAPSHOTS = 64
#: In the warm-up every term moves at the full rate, so rounds are shorter.
WARM_UP_LENGTH = 8.0
#: The expected size of a neighbourhood, beyond twice the size of a model.
SPARE_TERMS = 18
LARGEST_MODEL = 500
#: A chain that ends the warm-up this far below the best, in nats, is in a negligible mode.
NEGLIGIBLE_GAP = 10.0
#: A model this far below the best, in nats, can still matter.
RELEVANT_GAP = 5.0
MOST_JOINT_ADDITIONS = 10


class Stage(NamedTuple):
    """Some rounds of every chain. Each array has one row a chain.

    ``sums`` are time integrals of each term's conditional probability of being in, of being out,
    and of its being in. ``means`` are those of the coefficients, and last of the shrinkage.
    ``models`` and ``scores`` are snapshots, chain after chain.
    """

    rounds: int
    sums: FloatArray
    means: FloatArray
    models: IntArray
    scores: FloatArray
    best_models: IntArray
    jumps: int
    work: float


class TemperedGibbs:
    """The chains, which warm up when they are made, and what is adapted between their rounds."""

    def __init__(
        self, scorer: SubsetScorer, space: ModelSpace, rng: np.random.Generator, mapper: Mapper
    ) -> None:
        self.scorer, self.space, self.mapper = scorer, space, mapper
        self.scanner = Scanner(scorer, space)
        self.rngs, self.hashing = rng.spawn(CHAINS), np.random.default_rng(rng.integers(2**63))
        self.members = [np.empty(0, dtype=np.intp)] * CHAINS
        #: For each term: u, and a factor on its rates of entering and leaving.
        self.proposal_prob, self.rates = np.ones(space.p), np.ones(space.p)
        #: The mean conditional probability, over the scans so far, of each term that was out.
        self.scanned, self.scanned_squares, self.scans = np.zeros(space.p), np.zeros(space.p), 0
        #: How well each term could replace a member of the models scanned.
        self.substitutes = np.zeros(space.p)
        self.prioritised = np.zeros(space.p, dtype=bool)
        self._warm_up()

    def _warm_up(self) -> None:
        """Burn in from several starts, then from models that one-term moves would not reach."""
        self._start()
        inclusion, best = self._burn_in(np.zeros(self.space.p))

        def improved_by(starts: list[IntArray]) -> bool:
            nonlocal inclusion, best
            if not starts:
                return False
            for chain in range(CHAINS // 2):
                self.members[2 * chain] = starts[chain % len(starts)]
            self.substitutes[np.concatenate([best, *starts[: CHAINS // 2]])] = 1.0
            before, (inclusion, best) = best, self._burn_in(inclusion)
            return not np.array_equal(before, best)

        for _ in range(MOST_JOINT_ADDITIONS):
            for _ in range(3):
                if not improved_by(self.scanner.replacements(best)):
                    break
            if not improved_by(self._joint_additions(best)):
                break
        self.scans = 0
        self.adapt(inclusion, swaps=True)

    def _joint_additions(self, best: IntArray) -> list[IntArray]:
        """Those that improve on ``best``. The chains are also led to any that come close."""
        models, gains = joint_additions(self.scanner, best, self.hashing)
        close = models[: min(int(sum(gains > -RELEVANT_GAP)), CHAINS // 2)]
        if not close:
            return []
        alone = next(self.scanner.log_odds([best]))
        for model, gain in zip(close, gains, strict=False):
            added = np.setdiff1d(model, best)
            if len(added) > 1 and alone[added].max() < min(gain, 0) - 2:
                self.prioritise(added)
        return close[: np.count_nonzero(gains > 0)]

    def _burn_in(self, inclusion: FloatArray) -> tuple[FloatArray, IntArray]:
        """Run until the chains stop improving. Gives rough inclusion, and the best model."""
        highest, idle = -np.inf, 0
        for _ in range(200):
            self.scans = 0
            self.adapt(inclusion, chains=4)
            stage = self.run(1, horizon=WARM_UP_LENGTH)
            inclusion = stage.sums[:, 0].mean(axis=0) / WARM_UP_LENGTH
            level = stage.scores.reshape(CHAINS, -1)[:, SNAPSHOTS // 2 :].mean(axis=1)
            idle = 0 if level.mean() > highest + 1.0 else idle + 1
            highest = max(highest, level.mean())
            if idle == 2:
                # Larger models are more numerous, so each scores less without mattering less.
                sizes = (stage.models >= 0).sum(axis=1).reshape(CHAINS, -1).mean(axis=1)
                allowance = np.maximum(sizes - sizes[level.argmax()], 0) * np.log(self.space.p)
                behind = level + allowance < level.max() - NEGLIGIBLE_GAP - 3 * np.sqrt(sizes)
                if not behind.any():
                    break
                idle = 0
                for chain in np.flatnonzero(behind):
                    self.members[chain] = self.members[level.argmax()]
        best = stage.models[stage.scores.argmax()]
        return inclusion, best[best >= 0].astype(np.intp)

    def _start(self) -> None:
        allowed = np.flatnonzero(np.isfinite(self.space.log_prior))
        if len(allowed) == 1 or (np.diff(allowed) > 1).any():
            raise InputError(
                "The sampler adds or drops one term at a time, so model_prior must allow a run of "
                'two or more sizes with no gap. Fill the gaps, or use method="enumerate".'
            )
        smallest = int(allowed[0])
        starts = [np.arange(smallest), self.scanner.from_full_fit()]
        if len(self.space.heredity):
            starts.append(self.scanner.greedy())
        starts = [members for members in starts if self.scanner.allows(members)]
        if not starts:
            raise InputError(
                f"The first {smallest} terms are collinear, and model_prior allows no smaller "
                "model to start from. Allow smaller sizes, or remove the repeated terms."
            )
        self.members = [starts[chain % len(starts)] for chain in range(CHAINS)]

    def adapt(self, inclusion: FloatArray, *, chains: int = CHAINS, swaps: bool = False) -> None:
        """Propose each term in proportion to its relevance; move the undecided terms fastest."""
        if swaps:
            self.rates = np.sqrt(np.clip(4 * inclusion * (1 - inclusion), 0.01, 1.0))
            self.rates[self.prioritised] = 1.0
        size = max(map(len, self.members))
        wanted = 2 * np.mean(list(map(len, self.members))) + SPARE_TERMS
        if self.space.p <= wanted:
            self.proposal_prob = np.ones(self.space.p)
            return
        self._scan(self.members[:chains], swaps=swaps and size > 0)
        relevance = np.maximum(np.maximum(inclusion, self.scanned), self.substitutes) + 1e-12
        relevance[self.prioritised] = 1.0
        child, parent = self.space.heredity.T
        np.maximum.at(relevance, parent, relevance[child])
        factor = wanted / relevance.sum()
        for _ in range(6):
            factor *= wanted / np.minimum(factor * relevance, 1).sum()
        self.proposal_prob = np.minimum(max(factor, 1) * relevance + 4 / self.space.p, 1)

    def prioritise(self, terms: IntArray) -> None:
        """Always propose these terms, at the full rate, as a mode is reached only through them."""
        self.prioritised[terms], self.rates[terms], self.proposal_prob[terms] = True, 1.0, 1.0

    def _scan(self, models: list[IntArray], *, swaps: bool) -> None:
        """Score every term that is out, and also as a substitute for each member of the first."""
        dropped = models[0][:MOST_MEMBERS_TRIED] if swaps else models[0][:0]
        odds = self.scanner.log_odds([*models, *(models[0][models[0] != j] for j in dropped)])
        for members in models:
            conditional = special.expit(next(odds))
            if len(self.space.heredity):
                absent = np.ones(self.space.p, dtype=np.int32)
                absent[members] = 0
                self.substitutes = np.maximum(self.substitutes / 2, conditional)
                conditional *= self.space.needs @ absent == 0
            self.scans += 1
            self.scanned += (conditional - self.scanned) / self.scans
            self.scanned_squares += (conditional**2 - self.scanned_squares) / self.scans
        for swapped in odds:
            share = np.exp(swapped - np.logaddexp(0, swapped.max()))
            self.substitutes = np.maximum(self.substitutes, share)

    def scan_error(self) -> FloatArray:
        """The standard error of the log of ``scanned``."""
        spread = np.maximum(self.scanned_squares - self.scanned**2, 0) / max(self.scans - 1, 1)
        return np.sqrt(spread) / np.maximum(self.scanned, 1e-150)

    def run(self, rounds: int, horizon: float = ROUND_LENGTH) -> Stage:
        parts = self.mapper(partial(self._run_chain, rounds, horizon), range(CHAINS))
        _, sums, means, models, scores, best, jumps, work = zip(*parts, strict=True)
        totals, snapshots = (np.array(sums), np.array(means)), (stacked(models), np.hstack(scores))
        return Stage(rounds, *totals, *snapshots, stacked(best), sum(jumps), sum(work))

    def _run_chain(self, rounds: int, horizon: float, chain: int) -> Stage:
        space, rng = self.space, self.rngs[chain]
        totals = np.zeros((3, space.p))
        means = np.zeros(space.starts[-1] - space.starts[0] + 1)
        exposures = np.zeros(space.p)
        settings = np.array([space.log_odds, -np.log(self.proposal_prob), self.rates])
        models, all_scores, jumps, work = [], [], 0, 0.0
        for _ in range(rounds):
            terms, inside, needs = self._neighbourhood(self.members[chain], rng)
            columns = space.columns_of(terms)
            local = settings.take(terms, axis=1)
            count, sums, states, scores = self._round(terms, inside, needs, local, horizon, rng)
            self.members[chain] = terms[states[-2]]
            totals[:, terms] += sums[:3, : len(terms)]
            exposures[terms] += 1
            means[columns - space.starts[0]] += sums[3, :-1]
            means[-1] += sums[3, -1]
            models.append(from_marks(states, terms))
            all_scores.append(scores[:-1])
            jumps, work = jumps + count, work + (count + 50) * (len(columns) + 40) ** 2 / 4
        totals[1] += (rounds - exposures) * horizon
        seen = stacked(models).reshape(rounds, SNAPSHOTS + 1, -1)
        snapshots, scores = seen[:, :-1].reshape(rounds * SNAPSHOTS, -1), np.concatenate(all_scores)
        return Stage(rounds, totals, means, snapshots, scores, seen[:, -1], jumps, work)

    def _neighbourhood(
        self, members: IntArray, rng: np.random.Generator
    ) -> tuple[IntArray, np.ndarray, np.ndarray]:
        """Its terms, which of them are in, and which needs which."""
        space = self.space
        if len(members) > LARGEST_MODEL:
            raise LimitError(
                f"The posterior favours models with over {LARGEST_MODEL} terms, the limit of the "
                "search. Pass a model_prior with max_size or a small expected_size."
            )
        chosen = rng.random(space.p) < self.proposal_prob
        chosen[members] = True
        if len(space.heredity):
            chosen &= space.needs @ ~chosen == 0
        terms, needs = np.flatnonzero(chosen), np.empty((0, 0), dtype=bool)
        if len(space.heredity):
            needs = np.zeros((len(terms), len(terms)), dtype=bool)
            needs[tuple(np.searchsorted(terms, space.heredity[chosen[space.heredity[:, 0]]].T))] = 1
        inside = np.zeros(len(terms), dtype=bool)
        inside[np.searchsorted(terms, members)] = True
        return terms, inside, needs

    def _round(
        self,
        terms: IntArray,
        inside: np.ndarray,
        needs: np.ndarray,
        settings: FloatArray,
        horizon: float,
        rng: np.random.Generator,
    ) -> tuple[int, FloatArray, np.ndarray, FloatArray]:
        widths, columns = self.space.widths[terms], self.space.columns_of(terms)
        starts = np.concatenate([[0], np.cumsum(widths)])
        widest = int(widths.max(initial=1))
        reach, rewind = int(widths @ inside) + 2 * widest + 6, rng.bit_generator.state
        while True:
            work, sums = np.zeros((8, len(columns) + 1)), np.zeros((4, len(columns) + 1))
            work[3, : len(needs)] = needs.sum(axis=1)
            states, scores = np.empty((SNAPSHOTS + 1, len(terms)), bool), np.empty(SNAPSHOTS + 1)
            problem = (self.scorer.squares.bordered(columns), starts, needs, inside.copy())
            prior = (settings, self.space.log_prior, self.scorer.make_rule(reach))
            block = np.empty((1, widest + 1, widest + 1))
            count = jump(*problem, *prior, horizon, rng, block, work, sums, states, scores)
            if count >= 0:
                return count, sums, states, scores
            # The chain outgrew the table. Replaying the same random numbers keeps it exact.
            reach, rng.bit_generator.state = reach + reach // 2, rewind
