"""A report's rows as a table with advice, in a terminal or in HTML."""

import io
from collections.abc import Sequence
from html import escape
from typing import Any

from ..._extras import require
from .rows import VERDICTS, Row

_NO_PROBLEMS = ["No problems found."]
# The columns that only some sites have, and their formats.
_FIGURES = {"entropy": ".2f", "gradient": ".1e"}


def _format_cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The header and the body. The rare verdicts get a column only where they occur."""
    shown = [v for v in VERDICTS if v in VERDICTS[:4] or any(row[v].any() for row in rows)]
    figures = [name for name in _FIGURES if any(row.mean(name) is not None for row in rows)]
    body = []
    for row in rows:
        cells = [row.label, f"{row['dead'].size:,}", f"{row['samples'].max():,}"]
        cells.append(f"{row.mean('activity'):.0%}" if row.site.entropy is None else "")
        cells += [f"{row[verdict].sum():,}" for verdict in shown]
        body.append(
            cells + ["" if (x := row.mean(n)) is None else format(x, _FIGURES[n]) for n in figures]
        )
    return ["site", "units", "samples", "active", *shown, *figures], body


def make_renderable(rows: Sequence[Row], advice: Sequence[str]) -> Any:
    # `Text` keeps a name such as `blocks[0]` from being read as markup.
    Text = require("rich.text", "diagnostics").Text
    box = require("rich.box", "diagnostics").SIMPLE_HEAD
    table = require("rich.table", "diagnostics").Table(
        box=box, show_edge=False, pad_edge=False, collapse_padding=True
    )
    header, body = _format_cells(rows)
    for title in header:
        table.add_column(title, justify="left" if title == "site" else "right", overflow="fold")
    for cells in body:
        problems = [
            t in VERDICTS[1:] and cell != "0" for t, cell in zip(header, cells, strict=True)
        ]
        table.add_row(*map(Text, cells, ["bold red" if bad else "" for bad in problems]))
    return require("rich.console", "diagnostics").Group(
        table, "", *map(Text, advice or _NO_PROBLEMS)
    )


def format_text(rows: Sequence[Row], advice: Sequence[str]) -> str:
    width = max(100, 85 + max(len(row.label) for row in rows))
    console = require("rich.console", "diagnostics").Console(
        file=io.StringIO(), width=width, color_system=None, force_jupyter=False
    )
    console.print(make_renderable(rows, advice))
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())


def format_html(rows: Sequence[Row], advice: Sequence[str]) -> str:
    def wrap_in_tags(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    header, body = _format_cells(rows)
    lines = "".join(f"<tr>{wrap_in_tags('td', cells)}</tr>" for cells in body)
    return (
        f"<table><thead><tr>{wrap_in_tags('th', header)}</tr></thead><tbody>{lines}</tbody></table>"
        f"<ul>{wrap_in_tags('li', advice or _NO_PROBLEMS)}</ul>"
    )
