"""The odds of adding each term to a model, for all the terms at once."""

from collections.abc import Iterator, Sequence

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.selection.quadratic import COLLINEAR, Quadratic
from pymc_bftest.selection.space import Space, stacked

MOST_MEMBERS_TRIED = 30


class Scanner:
    def __init__(self, quadratic: Quadratic, space: Space) -> None:
        self.quadratic, self.space = quadratic, space
        squares = quadratic.squares
        #: For each width: the terms, their columns, and their own Gram matrices.
        self.groups: list[tuple[IntArray, IntArray, FloatArray]] = []
        for width in np.unique(space.widths):
            terms = np.flatnonzero(space.widths == width)
            columns = space.starts[terms] + np.arange(width)[:, None]
            if width == 1:
                own = squares.diagonal[columns][None]
            else:
                own = np.stack([squares.gram(term) for term in columns.T], axis=-1)
            self.groups.append((terms, columns, own))

    def log_odds(self, models: Sequence[IntArray]) -> Iterator[FloatArray]:
        """For each model, each term's log odds of entering, heredity aside; -inf for members."""
        fixed = np.arange(self.space.starts[0])
        columns = [np.concatenate([fixed, self.space.columns_of(terms)]) for terms in models]
        used = np.unique(np.concatenate(columns))
        rows = self.quadratic.squares.rows(used)
        for terms, own in zip(models, columns, strict=True):
            yield self._scan(terms, own, rows[np.searchsorted(used, own)])

    def _scan(self, members: IntArray, columns: IntArray, rows: FloatArray) -> FloatArray:
        space, squares = self.space, self.quadratic.squares
        odds = np.full(space.p, -np.inf)
        if len(members) >= space.largest:
            return odds
        root = np.linalg.cholesky(rows[:, columns])
        whitening = np.linalg.inv(root)
        part, fit = whitening @ rows, whitening @ squares.moments[columns]
        left = squares.moments - fit @ part
        k, rss = len(columns) - squares.fixed, 1 - fit @ fit
        log_det = 2 * np.log(np.diag(root)).sum() - squares.fixed_log_det
        for terms, block, own in self.groups:
            shared = part.take(block, axis=1)
            explained, gain = _gains(own, np.einsum("kit,kjt->ijt", shared, shared), left[block])
            sizes = np.full(len(terms), k + len(block))
            odds[terms] = self.quadratic.score(sizes, np.fmax(rss - explained, 0), log_det + gain)
            if self.quadratic.make_rule(0).order:  # leaves out the effect on the other coefficients
                variance = np.exp(-gain / len(block))
                mean = np.sqrt(explained / len(block) * variance)
                odds[terms] += len(block) * self.quadratic.tilt(k, rss - explained, mean, variance)
            odds[terms[np.isnan(explained)]] = -np.inf
        here = self.quadratic.score(np.array([k]), np.array([rss]), np.array([log_det]))[0]
        now, then = space.log_prior[len(members) :][:2]
        odds += space.log_odds + (then - now if now > -np.inf else 0.0) - here
        odds[members] = -np.inf
        return odds

    def greedy(self, steps: int = 40) -> IntArray:
        """Forward selection that brings a term's parents in with it."""
        members = np.empty(0, dtype=np.intp)
        for _ in range(steps):
            odds = next(self.log_odds([members]))
            wider = self.space.with_parents(np.append(members, odds.argmax()))
            if odds.max() < 0 or not self.allows(wider):
                break
            members = wider
        return members

    def rivals(self, members: IntArray) -> list[IntArray]:
        """Models about as good, in which several terms stand in for one member; the best first.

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
        scores = self.scores(stacked([model[None] for model in (*found, members)]))
        return [found[i] for i in np.argsort(-scores[:-1]) if scores[i] > scores[-1] - 6]

    def scores(self, models: IntArray) -> FloatArray:
        """Log posteriors, up to the constant that the sampler's scores have."""
        scores = self.space.log_prior_of(models)
        for rows, columns in self.space.batches(models):
            scores[rows] += self.quadratic.log_bf(columns)
        return scores

    def from_full_fit(self) -> IntArray:
        """The terms that matter beside all the others, which includes those that work in pairs."""
        space, squares = self.space, self.quadratic.squares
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
        if not np.isfinite(self.space.log_prior[len(members)]):
            return False
        columns = np.append(np.arange(self.space.starts[0]), self.space.columns_of(members))
        return bool(np.isfinite(self.quadratic.log_bf(columns[None])[0]))


def _gains(own: FloatArray, shared: FloatArray, left: FloatArray) -> tuple[FloatArray, FloatArray]:
    """What each term would explain (NaN if it is collinear), and add to the log determinant."""
    block = own - shared
    explained, log_det = np.zeros((2, own.shape[-1]))
    for c in range(len(block)):
        pivot = np.where(block[c, c] > COLLINEAR * own[c, c], block[c, c], np.nan)
        factor = block[c, c + 1 :] / pivot
        explained += left[c] ** 2 / pivot
        log_det += np.log(pivot)
        left[c + 1 :] -= factor * left[c]
        block[c + 1 :, c + 1 :] -= factor[:, None] * block[c, c + 1 :]
    return explained, log_det
