"""Which terms a plot has room for."""

import difflib
from typing import Any

import numpy as np
import pandas as pd

from pymc_bftest.arguments import IntArray
from pymc_bftest.errors import InputError, LimitError

MOST_NAMED = 200


def chosen_terms(scores: pd.Series, terms: Any, count: int, most: int = MOST_NAMED) -> IntArray:
    """The positions of ``terms`` in the index or, if None, of the ``count`` highest scores."""
    if terms is None:
        return np.argsort(-scores.to_numpy(), kind="stable")[:count]
    places = {term: place for place, term in enumerate(scores.index)}
    single = not pd.api.types.is_list_like(terms) or (isinstance(terms, tuple) and terms in places)
    terms = [terms] if single else list(terms)
    if not terms:
        raise InputError("terms is empty. Name at least one, or leave it out.")
    if len(terms) > most:
        raise LimitError(f"This plot has room for {most} terms, not {len(terms):,}. Name fewer.")
    for term in terms:
        if term not in places:
            close = difflib.get_close_matches(str(term), list(map(str, places)), n=5, cutoff=0)
            raise InputError(
                f"{term!r} is not a term that can be drawn. The nearest names are "
                f"{', '.join(map(repr, close))}."
            )
    return np.array([places[term] for term in terms])
