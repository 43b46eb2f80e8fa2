"""Markdown builders that every generated page shares."""

import html
import math
import re
import textwrap
from collections.abc import Iterable, Sequence


def escape_text(text: str) -> str:
    """Escapes `text` so that neither Markdown nor HTML interprets it."""
    return re.sub(r"[\\`*_\[\]{}|$]", lambda m: f"&#{ord(m[0])};", html.escape(text))


def format_number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "NaN"
    return f"{value + 0.0:.{digits}g}".replace("inf", "∞").replace("-", "−")


def join_with_and(items: Sequence[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def join_blocks(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def render_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def render_div(classes: str, *parts: str) -> str:
    return join_blocks(f'<div class="{classes}" markdown>', *parts, "</div>")


def _render_nested(opening: str, body: str) -> str:
    return join_blocks(opening, textwrap.indent(body, "    "))


def render_details(title: str, body: str) -> str:
    """Renders a collapsed block."""
    return _render_nested(f'??? note "{title}"', body)


def render_tabs(bodies: dict[str, str]) -> str:
    """Renders content tabs, or the body alone if there is only one."""
    if len(bodies) == 1:
        return join_blocks(*bodies.values())
    return join_blocks(
        *(_render_nested(f'=== "{escape_text(title)}"', body) for title, body in bodies.items())
    )


def render_code(source: str, language: str) -> str:
    longest = max(map(len, re.findall("`+", source)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{source}\n{fence}"


def render_output(stdout: str) -> str:
    return render_code(stdout.strip("\n"), "{ .text .output .no-copy }")


def render_note(body: str) -> str:
    return f"{body}\n{{ .note }}"
