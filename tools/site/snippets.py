"""Runs the Python blocks of a Markdown page, in order and in one namespace.

A marker comment after a block inserts the block's result into the page: `<!-- output -->` for its
stdout, `<!-- table -->` for its stdout read as Markdown, and `<!-- figure: a description -->` for
the figures that it passed to `plt.show()`.
"""

import contextlib
import io
import re
import tempfile
import textwrap
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from jact._core.registry import ACTIVATIONS

from . import markup
from .figures import STYLE, PageFigures

# Matches fences of every language, so that a marker or a block quoted inside one is skipped.
_BLOCK_OR_MARKER = re.compile(
    r"^(?P<indent> *)(?:(?P<fence>`{3,})(?P<language>\w*)[^\n]*\n"
    r"(?P<source>.*?)^(?P=indent)(?P=fence)$"
    r"|<!-- (?P<marker>output|table|figure)(?:: (?P<alt>.*?))? -->$)",
    re.MULTILINE | re.DOTALL,
)


class _BlockResult(NamedTuple):
    stdout: str
    figures: list[Figure]


def iter_python_blocks(markdown: str) -> Iterator[re.Match]:
    return (m for m in _BLOCK_OR_MARKER.finditer(markdown) if m["language"] == "python")


def has_markers(markdown: str) -> bool:
    return any(match["marker"] for match in _BLOCK_OR_MARKER.finditer(markdown))


def run_page(page: str, markdown: str) -> dict[str, str]:
    """Returns the page with its markers replaced, and its figures, by their paths in the site.

    Blocks after the last marker add nothing to the page, so they are not run.
    """
    page_figures, namespace = PageFigures(page), {"__name__": "__main__"}
    markers = (match for match in _BLOCK_OR_MARKER.finditer(markdown) if match["marker"])
    last_marker_offset = max((marker.start() for marker in markers), default=-1)
    result = _BlockResult("", [])

    def replace_marker(match: re.Match) -> str:
        nonlocal result
        if match["marker"]:
            return textwrap.indent(_render_result(match, result, page_figures), match["indent"])
        if match["language"] == "python" and match.start() < last_marker_offset:
            # Padded so that a traceback gives the line number in the page.
            padding = "\n" * markdown.count("\n", 0, match.start("source"))
            result = _run_block(padding + textwrap.dedent(match["source"]), page, namespace)
        return match[0]

    with (
        tempfile.TemporaryDirectory() as working_directory,
        contextlib.chdir(working_directory),
        plt.rc_context(STYLE),
        mock.patch.dict(ACTIVATIONS),  # The contributors' guide registers a function.
    ):
        rendered = _BLOCK_OR_MARKER.sub(replace_marker, markdown)
    return {page: rendered} | page_figures.files


def _run_block(source: str, page: str, namespace: dict) -> _BlockResult:
    stdout, figures = io.StringIO(), []

    def capture_figures() -> None:
        figures.extend(map(plt.figure, plt.get_fignums()))
        plt.close("all")

    plt.close("all")
    with contextlib.redirect_stdout(stdout), mock.patch.object(plt, "show", capture_figures):
        exec(compile(source, f"docs/{page}", "exec"), namespace)
    return _BlockResult(stdout.getvalue(), figures)


def _render_result(marker: re.Match, result: _BlockResult, page_figures: PageFigures) -> str:
    if marker["marker"] == "figure":
        if not result.figures or not marker["alt"]:
            raise ValueError(
                f"{page_figures.page}: {marker[0]} needs a description, and a preceding block "
                "that creates a figure and calls plt.show()."
            )
        alt_text = " ".join(marker["alt"].split())
        return page_figures.render(*((figure, alt_text) for figure in result.figures))
    if not result.stdout.strip():
        raise ValueError(f"{page_figures.page}: the block before {marker[0]} printed nothing.")
    if marker["marker"] == "table":
        return result.stdout.strip()
    return markup.render_output(result.stdout)
