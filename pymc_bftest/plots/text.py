"""Labels: kept literal on every back end, and short enough to leave room for the picture."""

import html
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from pymc_bftest.results import BayesFactor
from pymc_bftest.results.numbers import from_log, with_error

LONGEST_NAME = 36
LINE_LENGTH = 80
RELATIONS: dict[Any, str] = {"lower": "≥ ", "upper": "≤ "}


def literal(text: str, backend: str, *, heading: bool = False) -> str:
    """``text``, with whatever the back end would read as mathematics or markup escaped."""
    if backend == "matplotlib":
        return text.replace("$", r"\$")
    if backend == "bokeh":
        # Bokeh has no escape for its delimiters, so a zero-width space splits them.
        text = re.sub(r"(\$(?=\$)|\\(?=[\[(]))", "\\1\u200b", text)
    if backend == "plotly" or (backend == "bokeh" and heading):
        return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")
    return text


def short(name: Any, length: int = LONGEST_NAME) -> str:
    """One line, cut in the middle, because names tend to differ at one end or the other."""
    text = " ".join(str(name).split())
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"


def distinct(names: Iterable[Any]) -> list[str]:
    """`short` names. Those that the cut would make alike are shown from where they differ."""
    names = [" ".join(str(name).split()) for name in names]
    alike = defaultdict(set)
    for name in names:
        alike[short(name)].add(name)
    labels = {}
    for label, group in alike.items():
        shared = os.path.commonprefix(list(group))  # noqa: RUF071 (these are not paths)
        start = max(len(shared) - LONGEST_NAME // 3, 0)
        for name in group:
            tail = "…" * (start > 0) + name[start:]
            cut = tail if len(tail) <= LONGEST_NAME else tail[: LONGEST_NAME - 1] + "…"
            labels[name] = label if len(group) == 1 else cut
    return [labels[name] for name in names]


def over(numerator: Any, denominator: Any) -> str:
    return " over ".join(f"'{name}'" for name in distinct([numerator, denominator]))


def sides(result: Any) -> str:
    """Of any result with an ``alternative`` and a ``null``."""
    return over(result.alternative.name, result.null.name)


def headline(result: BayesFactor) -> str:
    """A single Bayes factor, its error, and what each side claims."""
    relation = RELATIONS.get(result.bound, "")
    estimate = with_error(float(result.log_bf), float(result.error), bound=result.error_is_bound)
    claims = [
        f"{short(side.name)}: {short(side.statement, LINE_LENGTH)}"
        for side in (result.alternative, result.null)
        if side.statement
    ]
    lines = [
        f"Bayes factor for {sides(result)}: {relation}{from_log(result.log_bf, 3)}",
        f"Its logarithm is {relation}{estimate}" if result.error > 5e-4 else "",
        ("; " if sum(map(len, claims)) < LINE_LENGTH - 2 else "\n").join(claims),
    ]
    return "\n".join(filter(None, lines))


def probability(value: float) -> str:
    """Never shown as 0 or 1, since an estimate cannot be that precise."""
    if np.isnan(value):
        return "unknown"
    return "<0.001" if value < 0.001 else ">0.999" if value > 0.999 else f"{value:.3f}"
