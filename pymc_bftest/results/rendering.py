"""Renders paragraphs, lists and tables as text, HTML or Markdown. All escaping happens here."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

#: Of a long table. The number is odd, so that evenly spaced rows include the middle one.
PRINTED_ROWS = 11


@dataclass(frozen=True)
class Heading:
    text: str


#: A heading, a paragraph, a bulleted list or a table. Every string in one is plain text.
type Block = Heading | str | list[str] | pd.DataFrame


class Report(str):
    """Markdown text, which a notebook shows formatted."""

    def _repr_markdown_(self) -> str:
        return str(self)


def flat_table(columns: dict[str, Any], index: pd.Index | None = None) -> pd.DataFrame:
    """A row for each element of the columns, which broadcast."""
    shape = np.broadcast_shapes(*map(np.shape, columns.values()))
    return pd.DataFrame({k: np.broadcast_to(v, shape).ravel() for k, v in columns.items()}, index)


def spaced_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[np.unique(np.linspace(0, len(table) - 1, PRINTED_ROWS).round().astype(int))]


def as_text(blocks: Iterable[Block]) -> str:
    def render(block: Block) -> str:
        if isinstance(block, Heading):
            return block.text
        if isinstance(block, list):
            return "\n".join(f"- {item}" for item in block)
        if isinstance(block, str):
            return block
        return block.map(_cell).rename_axis([None] * block.index.nlevels).to_string()

    return _spelt_out("\n".join(render(block) for block in _filled(blocks)))


def as_html(blocks: Iterable[Block]) -> str:
    def render(block: Block) -> str:
        if isinstance(block, Heading):
            return f"<p><strong>{html.escape(block.text)}</strong></p>"
        if isinstance(block, list):
            return f"<ul>{''.join(f'<li>{html.escape(item)}</li>' for item in block)}</ul>"
        if isinstance(block, str):
            return f"<p>{html.escape(block)}</p>"
        return block.map(_cell).to_html(escape=True, border=0)

    # The classes stop MathJax from reading dollar signs in names as mathematics.
    body = "".join(render(block) for block in _filled(blocks))
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def as_markdown(blocks: Iterable[Block]) -> Report:
    def render(block: Block) -> str:
        if isinstance(block, Heading):
            return f"### {_escape_markdown(block.text)}"
        if isinstance(block, list):
            return "\n".join(f"- {_escape_markdown(item)}" for item in block)
        if isinstance(block, str):
            return _escape_markdown(block)
        header = [name or "" for name in block.index.names] + list(block.columns)
        nested = block.index.nlevels > 1
        body = [[*(row[0] if nested else row[:1]), *row[1:]] for row in block.itertuples(name=None)]
        rows = [[_escape_markdown(_cell(cell)) for cell in row] for row in [header, *body]]
        rows.insert(1, ["---"] * len(header))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    return Report(_spelt_out("\n\n".join(render(block) for block in _filled(blocks))) + "\n")


def _spelt_out(text: str) -> str:
    """Without the mathematical signs that cp1252, the encoding of a Windows pipe, lacks."""
    return text.replace(" ≠ ", " != ").replace("√n", "sqrt(n)").replace("√(", "sqrt(")


def _filled(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if isinstance(block, Heading) or len(block)]


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


# An underscore inside a word, and a lone tilde or comparison sign, are not markup.
_MARKUP = re.compile(r"[\\`*\[\]|$]|(?<![^\W_])_|_(?![^\W_])|~(?! )|&(?=\w|#)|^[#>]|^[-+](?= )")


def _escape_markdown(text: str) -> str:
    escaped = _MARKUP.sub(lambda match: "\\" + match.group(), " ".join(text.split()))
    return re.sub(r"<(?![ =])", "&lt;", escaped)
