"""The plots on a function's page."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import jact
from jact._core.registry import ACTIVATIONS

from . import markup, overlaps, views
from .figures import AXIS_COLOUR, BACKGROUND_COLOUR, SERIES_COLOURS, STYLE, PageFigures

_MARKER_NOTE = "A closed dot is what jact returns, and an open dot is a one-sided limit."
_RING_NOTE = "Dots at the same point are drawn one around the other."
_STRIPE_NOTE = "Where curves coincide, their colours alternate."


def render_plots(name: str, page_figures: PageFigures) -> tuple[str, str]:
    """Returns the Markdown of the function's plots, and an SVG thumbnail of the first."""
    with mpl.rc_context(STYLE):
        if ACTIVATIONS[name].kind == "layout":
            alt_text = f"The position of each gate and each value in the layouts of {name}"
            markdown = page_figures.render((_plot_layouts(name), alt_text))
            return markdown, _render_layout_thumbnail(name)
        plots = views.make_plots(name)
        panels = {title: plot_curves(plot) for title, plot in plots.items()}
        tabs = {t: _render_plot(name, plots[t], panels[t], page_figures) for t in plots}
    curves = next(iter(panels.values()))[0].get_legend_handles_labels()[0]
    shows_all = "outputs" in plots or name in views.SWEEP_FIRST
    return markup.render_tabs(tabs), _render_thumbnail(curves if shows_all else curves[:1])


def _create_axes(title: str) -> Axes:
    # Fixed margins, since a layout engine would double the time of every figure.
    ax = Figure().add_axes((0.12, 0.145, 0.86, 0.76), title=title)
    ax.locator_params(nbins=6)
    return ax


def plot_curves(plot: views.Plot) -> tuple[Axes, Axes]:
    """Draws the values and the derivatives, each in a figure of its own."""
    panels = _create_axes("Value"), _create_axes("Derivative")
    jact.plot(*plot.curves.values(), ax=panels, domain=plot.domain, labels=list(plot.curves))
    if len(plot.curves) == 1:
        panels[0].get_legend().remove()
    for ax in panels:
        ax.set_xlabel(plot.x_label)
    return panels


def _render_plot(
    name: str, plot: views.Plot, panels: tuple[Axes, Axes], page_figures: PageFigures
) -> str:
    """Adds the zero lines, resolves overlaps, and returns the panels with their caption."""
    has_stripes = has_rings = False
    for ax in panels:
        has_stripes |= overlaps.stripe_overlapping_curves(ax)
        has_rings |= overlaps.nest_overlapping_markers(ax)
        _add_zero_lines(ax, plot.domain)
        _widen_left_margin(ax)
    has_markers = any(map(overlaps.get_markers, panels))
    notes = [_MARKER_NOTE] * has_markers + [_RING_NOTE] * has_rings + [_STRIPE_NOTE] * has_stripes
    subject = f"{name} against {plot.x_label}"
    subject += f": {', '.join(plot.curves)}" if len(plot.curves) > 1 else ""
    figures = ((ax.figure, f"{ax.get_title('left')} of {subject}") for ax in panels)
    caption = markup.render_note(" ".join(notes)) if notes else ""
    return markup.join_blocks(page_figures.render(*figures), caption)


def _add_zero_lines(ax: Axes, domain: tuple[float, float]) -> None:
    style = {"color": AXIS_COLOUR, "linewidth": 0.8, "zorder": 1}
    ax.axhline(0, **style)
    if domain[0] < 0 < domain[1]:
        ax.axvline(0, **style)


def _widen_left_margin(ax: Axes) -> None:
    """Makes room for long y tick labels, which would otherwise lose their minus signs."""
    labels = ax.yaxis.get_major_formatter().format_ticks(ax.get_yticks())
    box = ax.get_position()
    # As fractions of the figure's width: the tick and its padding, and one character.
    box.x0 = max(box.x0, 0.025 + 0.022 * max(map(len, labels)))
    ax.set_position(box)


def _plot_layouts(name: str) -> Figure:
    """Colours each position of a packed row by whether it is a gate or a value."""
    function = ACTIVATIONS[name].function
    layouts = function.__annotations__["layout"].__args__
    ax = Figure(figsize=(4.4, 2.2), layout="constrained").add_subplot(xlabel="position in x")
    label_style = {"color": BACKGROUND_COLOUR, "ha": "center", "va": "center"}
    for row_index, layout in enumerate(layouts):
        outputs = function(np.arange(8), layout)
        for symbol, colour, indices in zip("gv", SERIES_COLOURS, outputs, strict=False):
            ax.barh(row_index, 0.92, 0.8, np.asarray(indices) - 0.46, color=colour)
            for index, position in enumerate(indices.tolist(), 1):
                ax.text(position, row_index, f"{symbol}{index}", **label_style)
    ax.set_yticks(range(len(layouts)), layouts)
    ax.invert_yaxis()
    ax.grid(visible=False)
    return ax.figure


def _render_thumbnail(lines: list[Line2D]) -> str:
    """Returns the curves as an inline SVG, which takes its colours from the style sheet."""
    points = np.concatenate([[(0, 0)], *(line.get_xydata() for line in lines)])
    low, high = np.nanmin(points, 0), np.nanmax(points, 0)

    def to_viewport(xy: np.ndarray) -> np.ndarray:
        return (xy - low) / (high - low) * (92, -52) + (4, 56)

    x, y = to_viewport(np.zeros(2))
    paths = [f'<path class="axis" d="M0 {y:.1f}H100M{x:.1f} 0V60"/>']
    for index, line in enumerate(lines):
        xy = to_viewport(line.get_xydata())
        pieces = (p[np.isfinite(p[:, 1])] for p in np.split(xy, np.flatnonzero(np.isnan(xy[:, 1]))))
        outline = "".join(
            "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in (*piece[::10], piece[-1]))
            for piece in pieces
        )
        paths.append(f'<path class="series-{index}" d="{outline}"/>')
    return _render_inline_svg(paths)


def _render_layout_thumbnail(name: str) -> str:
    parts = ACTIVATIONS[name].function(np.arange(8), "interleaved")
    outlines = ("".join(f"M{15 + 10 * index} 15v30" for index in part.tolist()) for part in parts)
    return _render_inline_svg(
        [f'<path class="series-{i}" d="{d}"/>' for i, d in enumerate(outlines)]
    )


def _render_inline_svg(paths: list[str]) -> str:
    return f'<svg viewBox="0 0 100 60" aria-hidden="true">{"".join(paths)}</svg>'
