"""Terms that help only together, such as the two scores of a change, which no one-term move finds.

Two columns can gain much more together than apart only if they are nearly parallel once the
outcome is regressed out of them. Hashing finds such pairs among any number of columns. The columns
that do best alone are tried with every other as well, and so are totals with their parts.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_bftest.arguments import FloatArray, IntArray
from pymc_bftest.numerics.linalg import COLLINEAR
from pymc_bftest.numerics.machine import CHUNK_ELEMENTS, chunks
from pymc_bftest.selection.marginals.least_squares import LEAST_RSS
from pymc_bftest.selection.search.scanning import Scanner
from pymc_bftest.selection.space import distinct, stacked

#: Multiplications for trying columns with every other: as a rule, and when nothing has been found.
PAIR_WORK, EMPTY_MODEL_PAIR_WORK = 5e7, 1e10
#: How many pairs, and how many larger groups, get their exact score.
MOST_SCORED = 40
LARGEST_GROUP = 8
#: A count sketch reduces the rows to at most this many before hashing.
SKETCH_ROWS = 96
#: With 10,000 columns, this many sortings miss under 1% of the pairs that are correlated 0.9.
SORTINGS = 32
#: Of 128 random hyperplanes, about 18 separate two columns that are correlated 0.9.
MOST_SEPARATING = 32


class Residuals(NamedTuple):
    """What a model leaves of the outcome and of each column, as Gram products.

    ``basis`` is orthonormal and spans the model, and ``parts`` are the columns' coordinates in it.
    ``scale`` makes what is left of a column of length 1, or is 0 if nothing is. ``fit`` is its
    correlation with ``outcome``, which is what is left of that.
    """

    basis: FloatArray
    parts: FloatArray
    scale: FloatArray
    fit: FloatArray
    outcome: FloatArray

    @classmethod
    def of(cls, scanner: Scanner, members: IntArray) -> "Residuals":
        space, squares = scanner.space, scanner.scorer.squares
        own = space.model_columns(members)
        whitening, parts, fitted, _ = squares.regress(own)
        left = squares.diagonal - np.einsum("ij,ij->j", parts, parts)
        left[own] = 0.0
        scale = np.where(left > COLLINEAR * squares.diagonal, left, np.inf) ** -0.5
        rest = np.sqrt(np.maximum(1 - fitted @ fitted, LEAST_RSS))
        basis = whitening @ squares.columns[own]
        fit = (squares.moments - fitted @ parts) * scale / rest
        return cls(basis, parts, scale, fit, (squares.outcome - fitted @ basis) / rest)


def joint_additions(
    scanner: Scanner, members: IntArray, rng: np.random.Generator
) -> tuple[list[IntArray], FloatArray]:
    """Models with two or more further terms, best first, and what each gains in log posterior."""
    space, squares = scanner.space, scanner.scorer.squares
    left, (q, n) = Residuals.of(scanner, members), squares.columns.shape
    each = q * (200 + n * (squares.held is None))
    count = max(int((PAIR_WORK if len(members) else EMPTY_MODEL_PAIR_WORK) / each), 16)
    leads = np.argsort(-np.abs(left.fit))[: min(count, np.count_nonzero(left.scale))]
    if len(leads) < 2 or len(members) + 2 > space.largest:
        return [], np.empty(0)
    blocks = zip(*_against_all(scanner, left, leads), strict=True)
    partners, gains, nearest, closeness = map(np.concatenate, blocks)
    pairs = np.column_stack([leads, partners])
    if count < q:
        parallel = _nearly_parallel(_sketch(squares.columns, left, rng), rng)
        pairs = np.vstack([pairs, parallel])
        gains = np.append(gains, _explained_by_pairs(squares.columns, left, parallel))
    chance = -np.expm1(-4 * np.log(q) / n)  # the largest r² among unrelated columns
    groups = list(pairs[np.argsort(-gains)[:MOST_SCORED]])
    related = np.argsort(-closeness)[: np.count_nonzero(closeness > chance)]
    groups += _totals_and_parts(leads[related], nearest[related])
    terms = (np.searchsorted(space.starts, g[left.scale[g] > 0], "right") - 1 for g in groups)
    grown = [space.with_parents(np.union1d(members, more)) for more in terms]
    models = stacked([members, *grown])
    scores, first = scanner.scores(models), distinct(models)[0]
    order = [i for i in first[np.argsort(-scores[first])] if i > 0]
    return [grown[i - 1] for i in order], scores[order] - scores[0]


def _explained(first: FloatArray, second: FloatArray, between: FloatArray) -> FloatArray:
    """The R² of two columns, from their correlations with the outcome and with each other."""
    apart = 1 - between**2
    return first**2 + (second - between * first) ** 2 / np.where(apart > 1e-10, apart, np.inf)


def _against_all(scanner: Scanner, left: Residuals, leads: IntArray) -> Iterator[tuple]:
    """In blocks: each lead's best partner and their R², its nearest column and their r²."""
    squares = scanner.scorer.squares
    for block in np.array_split(leads, -(-len(leads) // 32)):
        between, at = squares.rows(block), np.arange(len(block))
        between -= left.parts[:, block].T @ left.parts
        between *= left.scale
        between *= left.scale[block, None]
        between[at, block] = 0.0
        explained = _explained(left.fit[block, None], left.fit, between)
        explained[at, block] = 0.0
        best, nearest = explained.argmax(axis=1), np.abs(between).argmax(axis=1)
        yield best, explained[at, best], nearest, between[at, nearest] ** 2


def _explained_by_pairs(columns: FloatArray, left: Residuals, pairs: IntArray) -> FloatArray:
    gains = np.empty(len(pairs))
    for part in chunks(len(pairs), columns.shape[1], CHUNK_ELEMENTS):
        i, j = pairs[part].T
        products = np.einsum("ij,ij->i", columns[i], columns[j])
        products -= np.einsum("ij,ij->j", left.parts[:, i], left.parts[:, j])
        products *= left.scale[i] * left.scale[j]
        gains[part] = _explained(left.fit[i], left.fit[j], products)
    return gains


def _totals_and_parts(leads: IntArray, nearest: IntArray) -> list[IntArray]:
    """Each column with those whose nearest it is, as a total is to each of its parts."""
    counts = np.bincount(nearest)
    hubs = np.flatnonzero(counts > 1)
    hubs = hubs[np.argsort(-counts[hubs], kind="stable")[: 5 * MOST_SCORED]]
    return [np.append(hub, leads[nearest == hub][: LARGEST_GROUP - 1]) for hub in hubs]


def _sketch(columns: FloatArray, left: Residuals, rng: np.random.Generator) -> FloatArray:
    """Short vectors with the angles of the columns, given the model and the outcome."""
    folds = -(-columns.shape[1] // SKETCH_ROWS)
    signs = rng.choice([-1.0, 1.0], (folds, columns.shape[1] // folds))

    def fold(rows: FloatArray) -> FloatArray:
        return np.einsum("qfd,fd->qd", rows[:, : signs.size].reshape(-1, *signs.shape), signs)

    along = np.divide(left.fit, left.scale, out=np.zeros(len(columns)), where=left.scale > 0)
    short = fold(columns)
    short -= np.vstack([left.parts, along]).T @ fold(np.vstack([left.basis, left.outcome]))
    short *= left.scale[:, None]
    return short.astype(np.float32)


def _nearly_parallel(vectors: FloatArray, rng: np.random.Generator) -> IntArray:
    """SimHash, up to sign: pairs that random hyperplanes seldom separate (Charikar, 2002)."""
    q, d = vectors.shape
    # A direction that all the columns share would make every pair look parallel.
    variances, axes = np.linalg.eigh(vectors[:2000].T @ vectors[:2000])
    axes /= np.sqrt(np.maximum(variances, variances.mean() + 1e-30))
    sortings = 4 * round(SORTINGS / 4 * max(q / 1e4, 1) ** 0.25)
    planes = (axes @ rng.standard_normal((d, 16 * sortings))).astype(np.float32)
    blocks = np.array_split(vectors, q // 256 + 1)
    sides = np.vstack([np.packbits(block @ planes > 0, axis=1) for block in blocks])
    words, marks = sides.view(np.uint16).T.astype(np.uint64), sides.view(np.uint64).T[:2].copy()
    found, numbers = [], np.arange(q, dtype=np.uint64)
    for first, second in zip(words, np.roll(words, 1, axis=0), strict=True):
        keys = first << 16 | second
        keys ^= (keys >> 31) * 0xFFFFFFFF  # a column and its negative get one key
        order = (np.sort(keys << 32 | numbers) & 0xFFFFFFFF).astype(np.intp)
        one, two = marks[0][order], marks[1][order]
        for gap in (1, 2, 3):
            apart = np.bitwise_count(one[gap:] ^ one[:-gap])
            apart += np.bitwise_count(two[gap:] ^ two[:-gap])
            near = np.flatnonzero(np.minimum(apart, 128 - apart) <= MOST_SEPARATING)
            i, j = order[near], order[near + gap]
            found.append(np.minimum(i, j) * q + np.maximum(i, j))
    codes, times = np.unique(np.concatenate(found), return_counts=True)
    return np.column_stack(np.divmod(codes[np.argsort(-times, kind="stable")[: 10 * q]], q))
