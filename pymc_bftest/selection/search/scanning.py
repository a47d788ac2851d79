"""The odds of adding each term to a model, for all the terms at once."""

from collections.abc import Iterator, Sequence

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.linalg import cholesky, solve_lower
from pymc_bftest.selection.marginals.least_squares import SubsetScorer
from pymc_bftest.selection.space import ModelSpace, stacked

#: Replacements are sought for at most this many of a model's terms.
MOST_MEMBERS_TRIED = 30


class Scanner:
    """Scores the neighbours of a model from rows of the Gram matrix, without the sampler."""

    def __init__(self, scorer: SubsetScorer, space: ModelSpace) -> None:
        self.scorer, self.space = scorer, space
        squares = scorer.squares
        #: For each width: the terms, their columns, and their own Gram matrices.
        self.groups: list[tuple[IntArray, IntArray, FloatArray]] = []
        for width in np.unique(space.widths):
            terms = np.flatnonzero(space.widths == width)
            columns = space.starts[terms, None] + np.arange(width)
            if width == 1:
                own = squares.diagonal[columns][..., None]
            else:
                own = np.array([squares.gram(term) for term in columns])
            self.groups.append((terms, columns, own))

    def log_odds(self, models: Sequence[IntArray]) -> Iterator[FloatArray]:
        """For each model, each term's log odds of entering, heredity aside; -inf for members."""
        columns = [self.space.model_columns(terms) for terms in models]
        used = np.unique(np.concatenate(columns))
        rows = self.scorer.squares.rows(used)
        for terms, own in zip(models, columns, strict=True):
            yield self._scan(terms, own, rows[np.searchsorted(used, own)])

    def _scan(self, members: IntArray, columns: IntArray, rows: FloatArray) -> FloatArray:
        space, squares = self.space, self.scorer.squares
        odds = np.full(space.p, -np.inf)
        if len(members) >= space.largest:
            return odds
        fit, scorer = squares.regress(columns, rows), self.scorer
        left = squares.moments - fit.outcome @ fit.columns
        k, rss = len(columns) - squares.fixed, 1 - fit.outcome @ fit.outcome
        log_det = fit.log_det - squares.fixed_fit.log_det
        for terms, block, own in self.groups:
            shared, width = fit.columns.take(block.T, axis=1), block.shape[1]
            given = own - np.einsum("kit,kjt->ijt", shared, shared).T
            factor, gain = cholesky(given, np.diagonal(own, axis1=1, axis2=2))
            explained = (solve_lower(factor, left[block]) ** 2).sum(axis=1)
            odds[terms] = scorer.score(k + width, np.fmax(rss - explained, 0), log_det + gain)
            if scorer.make_rule(0).order:  # leaves out the effect on the other coefficients
                variance = np.exp(-gain / width)
                mean = np.sqrt(explained / width * variance)
                odds[terms] += width * scorer.moment_term(k, rss - explained, mean, variance)
            odds[terms[np.isnan(gain)]] = -np.inf
        here = scorer.score(k, np.array([rss]), np.array([log_det]))[0]
        now, then = space.log_prior[len(members) :][:2]
        odds += space.log_odds + (then - now if now > -np.inf else 0.0) - here
        odds[members] = -np.inf
        return odds

    def greedy(self, steps: int = 40) -> IntArray:
        """Forward selection with each term's parents. It finds interactions of improbable terms."""
        members = np.empty(0, dtype=np.intp)
        for _ in range(steps):
            odds = next(self.log_odds([members]))
            wider = self.space.with_parents(np.append(members, odds.argmax()))
            if odds.max() < 0 or not self.allows(wider):
                break
            members = wider
        return members

    def replacements(self, members: IntArray) -> list[IntArray]:
        """Models about as good, in which several terms replace one member; the best first.

        One-term moves seldom find them: a column that nearly equals the sum of two others can hold
        every chain in the wrong mode.
        """
        growing = {int(j): members[members != j] for j in members[:MOST_MEMBERS_TRIED]}
        grown = dict(growing)
        for _ in range(4):
            if not growing:
                break
            scans, growing = zip(growing, self.log_odds(list(growing.values())), strict=True), {}
            for banned, odds in scans:
                odds[banned] = -np.inf
                wider = self.space.with_parents(np.append(grown[banned], odds.argmax()))
                if odds.max() > 0 and (len(wider) == len(grown[banned]) + 1 or self.allows(wider)):
                    growing[banned] = grown[banned] = wider
        found = [model for model in grown.values() if len(model) > len(members)]
        if not found:
            return []
        scores = self.scores(stacked([*found, members]))
        return [found[i] for i in np.argsort(-scores[:-1]) if scores[i] > scores[-1] - 6]

    def scores(self, models: IntArray) -> FloatArray:
        """Log posteriors, up to the constant that the sampler's scores have."""
        scores = self.space.log_prior_of(models)
        for rows, columns in self.space.batches(models):
            scores[rows] += self.scorer.log_bf(columns)
        return scores

    def from_full_fit(self) -> IntArray:
        """The terms that matter beside all the others, which includes those that work in pairs."""
        space, squares = self.space, self.scorer.squares
        q, n = squares.columns.shape
        if squares.held is None or q > n - 3 or (q > 300 and q > n / 3):
            return np.empty(0, dtype=np.intp)
        gram = squares.gram(np.arange(q))
        covariance = np.linalg.inv(gram + np.diag(1e-9 * np.diag(gram)))
        mean = covariance @ squares.moments
        noise = max(1 - mean @ squares.moments, 1e-12) / (n - q)
        z2 = np.add.reduceat(mean**2 / np.diag(covariance) / noise, space.starts[:-1])
        strong = np.flatnonzero(z2 > 2 * space.widths + 2 * np.log(space.p))
        members = space.with_parents(strong[np.argsort(-z2[strong])][: space.largest])
        return members if self.allows(members) else members[:0]

    def allows(self, members: IntArray) -> bool:
        """Whether the prior allows a model of this size, and its columns have full rank."""
        if not np.isfinite(self.space.log_prior[len(members)]):
            return False
        return bool(np.isfinite(self.scorer.log_bf(self.space.model_columns(members)[None])[0]))
