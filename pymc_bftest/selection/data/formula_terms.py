"""The terms that a formula stands for, and which of them contains which.

A term is a tuple of factors, each known by its label. formulaic expands the operators, but sees
only placeholders, since its parser evaluates some of the Python in a formula.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from pymc_bftest.errors import InputError, LimitError
from pymc_bftest.results.numbers import listed
from pymc_bftest.selection.data.formula_code import Code

type Term = tuple[str, ...]

#: Products of terms that expanding the operators may take.
MOST_PRODUCTS = 300_000
#: Pairs of interactions in which one contains the other. Nine factors multiplied have 16,365.
MOST_NESTED = 20_000
_TOO_MANY = "Limit the order of the interactions, as in (a + b + c + d)**2."


@dataclass(frozen=True)
class Parsed:
    """``factors`` has the code of every factor but the numbers, which scale their terms."""

    outcome: list[Term]
    terms: list[Term]
    factors: dict[str, Code]

    def columns_in(self, terms: Iterable[Term]) -> set[str]:
        used = {factor for term in terms for factor in term} & self.factors.keys()
        return {column for factor in used for column in self.factors[factor].columns}


def parse(formula: str, names: Collection[str], available: Sequence[str]) -> Parsed:
    """``names`` are the columns. A dot stands for the ``available`` ones but the outcome's."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.algos import tokenize

    codes: dict[str, Code] = {}
    places: dict[str, str] = {}

    def placeholder(text: str, *, is_name: bool) -> str:
        code = Code(text, names, is_name=is_name)
        codes.setdefault(code.label, code)
        return places.setdefault(code.label, f"factor_{len(places)}_")

    try:
        words, taken = [], None
        for token in _with_methods_joined(list(tokenize(formula))):
            kind, text = token
            if kind == "OPERATOR" and "~" in text and taken is None:
                taken = {column for code in codes.values() for column in code.columns}
            if kind in ("NAME", "PYTHON"):
                text = placeholder(text, is_name=kind == "NAME")
            words.append("%in%" if token == ("OPERATOR", "in") else text)
        if taken is None or any("|" in word for word in words):
            raise InputError(
                f"The formula must have the form 'y ~ a + b', not {formula!r}. For group-level "
                "terms, write a PyMC model with bft.SpikeAndSlab."
            )
        others = [name for name in available if name not in taken] if "." in words else []
        dot = [placeholder(name, is_name=True) for name in others]
        plain, context = " ".join(words), {"__formulaic_variables_available__": dot}
        _refuse_explosion(DefaultFormulaParser().get_ast(plain, context=dict(context)), len(dot))
        sides = Formula.from_spec(plain, context=context)
    except (FormulaicError, SyntaxError) as error:
        cause = plain_message(error).partition("\n")[0]
        for label, place in places.items():
            cause = cause.replace(place, label)
        raise InputError(f"The formula {formula!r} could not be read: {cause}") from None
    if "1" in codes:
        raise InputError(
            "A formula reads the column named 1 as the intercept. Rename the columns, as with "
            "data.add_prefix('x')."
        )
    if not hasattr(sides, "lhs"):
        raise InputError(f"The formula {formula!r} needs an outcome to the left of the ~.")
    if all(term.degree for term in sides.rhs):
        raise InputError(f"Every model has an intercept: remove the 0 or -1 from {formula!r}.")
    labels = {place: label for label, place in places.items()}
    outcome, terms = (
        [tuple(labels.get(f.expr, f.expr) for f in term.factors) for term in side if term.degree]
        for side in (sides.lhs, sides.rhs)
    )
    parsed = Parsed(outcome, terms, codes)
    own = parsed.columns_in(outcome)
    if len(own) == 1 and own <= parsed.columns_in(terms):
        raise InputError(
            f"The outcome {listed(own)} is on both sides of {formula!r}. Remove it from the right."
        )
    if any("Intercept" in term for term in terms):
        raise InputError("A formula keeps the name 'Intercept' for its own. Rename that column.")
    return parsed


def plain_message(error: Exception) -> str:
    """Without the terminal colour codes that formulaic adds."""
    return re.sub(r"\x1b\[[\d;]*m", "", str(error))


def _with_methods_joined(tokens: list[Any]) -> list[tuple[str, str]]:
    """Kinds and texts. The tokeniser cuts ``np.log(a).abs()`` and ```a b`.abs()`` in two."""
    joined: list[tuple[str, str]] = []
    for token in tokens:
        kind, text = token.kind.name, token.token
        if kind == "PYTHON" and text[0] == "." and joined and joined[-1][0] in ("NAME", "PYTHON"):
            before, start = joined.pop()
            text = (f"`{start}`" if before == "NAME" else f"({start})") + text
        joined.append((kind, text))
    return joined


def _refuse_explosion(tree: Any, dot: int) -> None:
    """Count the products from the syntax, since twenty factors multiplied would never finish."""
    nodes, counts = [tree], dict[int, float]()
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    for node in reversed(nodes):
        sign = node.operator.symbol if hasattr(node, "operator") else None
        sizes = [counts[id(part)] for part in getattr(node, "args", ())]
        work = count = dot if sign == "." else sum(sizes) if sign else 1
        if sign in ("*", ":"):
            work = math.prod(sizes)
            count = work + count * (sign == "*")
        elif sign in ("**", "^") and (power := str(node.args[1])).isdecimal():
            work = max(sizes[0] ** min(int(power), 64), int(power))
            count = min(work, 2 ** min(sizes[0], 64))
        if work > MOST_PRODUCTS and sign in ("*", ":", "**", "^"):
            raise LimitError(
                f"Expanding the formula takes over {MOST_PRODUCTS:,} products. {_TOO_MANY}"
            )
        if sign == "*" and count > MOST_NESTED and min(sizes) == 1:
            raise LimitError(f"The formula has over {MOST_NESTED:,} interactions. {_TOO_MANY}")
        counts[id(node)] = count


def containments(terms: Sequence[Term]) -> list[tuple[int, int]]:
    """Pairs of (child, parent), for terms in order of degree."""
    sets = list(map(frozenset, terms))
    places, nested, pairs = {term: i for i, term in enumerate(sets)}, 0, []
    for i, term in enumerate(sets):
        if 2 ** len(term) < i:
            parts = (part for size in range(1, len(term)) for part in combinations(term, size))
            parents = sorted(places[p] for p in map(frozenset, parts) if p in places)
        else:
            parents = [j for j in range(i) if sets[j] < term]
        pairs += [(i, j) for j in parents]
        nested += sum(len(sets[j]) > 1 for j in parents)
        if nested > MOST_NESTED:
            raise LimitError(
                f"Among the formula's {len(terms):,} terms, one interaction contains another over "
                f"{MOST_NESTED:,} times, the limit. {_TOO_MANY}"
            )
    return pairs


def lacking_margins(terms: Sequence[Term], categorical: Collection[str]) -> dict[Term, int]:
    """For each term, how many of its categorical factors leave a term that the formula lacks."""
    present = {frozenset[str](), *map(frozenset, terms)}
    return {
        term: sum(f in categorical and frozenset(term) - {f} not in present for f in term)
        for term in terms
    }


def shared_margins(terms: Sequence[Term], categorical: Collection[str]) -> list[Term]:
    """The terms that two others both span and the formula lacks, as a:g and a:h both span a.

    Otherwise the first of the two would get those columns, and the order would matter.
    """
    present, added = {frozenset[str](), *map(frozenset, terms)}, []
    pending = [term for term, count in lacking_margins(terms, categorical).items() if count]
    for i, term in enumerate(pending):
        for other in pending[:i]:
            common = tuple(factor for factor in other if factor in term)
            if frozenset(common) not in present and all(
                factor in categorical for factor in set(term) ^ set(other)
            ):
                present.add(frozenset(common))
                added.append(common)
                pending.append(common)
        if len(pending) ** 2 > 20 * MOST_PRODUCTS:
            raise LimitError(
                f"Over {len(pending) - 1:,} interactions lack the terms that they contain. Write "
                "a * b in place of a:b."
            )
    return added
