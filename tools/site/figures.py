"""Matplotlib figures as reproducible, transparent SVGs in a light and a dark version."""

import io
import itertools
import posixpath
import re
from dataclasses import dataclass, field

import matplotlib as mpl
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from . import markup

# Maps each light-theme colour to its dark-theme colour. Keep in sync with docs/assets/site.css.
SERIES_COLOURS = {
    "#2563eb": "#6ea8fe",
    "#e8590c": "#ffa657",
    "#0f9d76": "#4fd6ac",
    "#b83dba": "#e599f7",
    "#a07a00": "#f2d55c",
    "#64748b": "#a5b1c2",
}
TEXT_COLOUR = "#3b4252"
AXIS_COLOUR = "#aab2c0"
GRID_COLOUR = "#e7eaf0"
BACKGROUND_COLOUR = "#ffffff"
_DARK_COLOURS = SERIES_COLOURS | {
    TEXT_COLOUR: "#c9ced8",
    AXIS_COLOUR: "#5b6272",
    GRID_COLOUR: "#2f333d",
    BACKGROUND_COLOUR: "#1e2129",
}
_FONTS = "font-family: system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"

STYLE = {
    "backend": "agg",
    "svg.hashsalt": "jact",
    "svg.fonttype": "none",
    "figure.figsize": (4.2, 3.2),
    "font.size": 10,
    "axes.prop_cycle": mpl.cycler(color=list(SERIES_COLOURS)),
    "axes.facecolor": BACKGROUND_COLOUR,
    "axes.edgecolor": AXIS_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "grid.color": GRID_COLOUR,
    "lines.linewidth": 2,
    "lines.markeredgewidth": 1.5,
    "legend.edgecolor": "none",
    **dict.fromkeys(("xtick.color", "ytick.color"), AXIS_COLOUR),
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), TEXT_COLOUR
    ),
}


def _render_svg(figure: Figure, **options) -> str:
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(buffer, format="svg", transparent=True, metadata=metadata, **options)
    return re.sub(r"font-family: 'DejaVu Sans'[^;\"]*sans-serif", _FONTS, buffer.getvalue())


def _render_panels(figure: Figure) -> list[str]:
    """Returns one SVG, or two for a 1×2 grid of axes, so that a phone can stack them."""
    geometries = [
        ax.get_subplotspec() and ax.get_subplotspec().get_geometry() for ax in figure.axes
    ]
    has_shared_artists = figure.legends or figure.texts
    if has_shared_artists or geometries != [(1, 2, 0, 0), (1, 2, 1, 1)]:
        return [_render_svg(figure)]
    # With sharey=True the second axes has no tick labels, which it needs in an image of its own.
    figure.axes[1].tick_params(labelleft=True)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    boxes = [
        ax.get_tightbbox().transformed(figure.dpi_scale_trans.inverted()) for ax in figure.axes
    ]
    width, height = max(box.width for box in boxes), figure.get_figheight()
    panels = []
    for visible_axes, box in zip(figure.axes, boxes, strict=True):
        for ax in figure.axes:
            ax.set_visible(ax is visible_axes)
        crop = box.from_bounds(box.x1 - width, 0, width, height).padded(0.04)
        panels.append(_render_svg(figure, bbox_inches=crop))
    return panels


def _extract_legend(figure: Figure) -> str:
    """Removes the figure's legend and returns it as HTML, so that it cannot cover a curve."""
    with_legend = [ax for ax in figure.axes if ax.get_legend()]
    if len(with_legend) != 1:
        return ""
    lines, labels = with_legend[0].get_legend_handles_labels()
    if not all(
        isinstance(line, Line2D) and to_hex(line.get_color()) in SERIES_COLOURS for line in lines
    ):
        return ""
    with_legend[0].get_legend().remove()

    def render_entry(line: Line2D, label: str) -> str:
        series = list(SERIES_COLOURS).index(to_hex(line.get_color()))
        dashed = " dashed" * line.is_dashed()
        return f'<span class="series-{series}{dashed}">{markup.escape_text(label)}</span>'

    return f'<span class="legend">{" ".join(map(render_entry, lines, labels))}</span>'


@dataclass
class PageFigures:
    """Collects the SVG files of the Markdown page `page`, by their paths in the site."""

    page: str
    files: dict[str, str] = field(default_factory=dict)

    def render(self, *figures: tuple[Figure, str]) -> str:
        """Stores each figure, and returns Markdown that shows it with its alt text."""
        legends = [_extract_legend(figure) for figure, _ in figures]
        images = [
            [self._store_svg(svg, alt) for svg in _render_panels(figure)] for figure, alt in figures
        ]
        if len(nonempty_legends := list(filter(None, legends))) == 1:
            return markup.join_blocks(
                *nonempty_legends, markup.render_div("figures", *itertools.chain(*images))
            )
        for legend, panels in zip(legends, images, strict=True):
            panels[0] = legend + panels[0]
        return markup.render_div("figures", *itertools.chain(*images))

    def _store_svg(self, light: str, alt: str) -> str:
        dark = re.sub(r"#[0-9a-f]{6}\b", lambda m: _DARK_COLOURS.get(m[0], m[0]), light)
        stem = f"figures/{self.page.removesuffix('.md')}-{len(self.files) // 2 + 1}"
        width, height = (round(float(n) * 4 / 3) for n in re.findall(r'="([\d.]+)pt"', light)[:2])
        images = ""
        for theme, svg in (("light", light), ("dark", dark)):
            self.files[path := f"{stem}-{theme}.svg"] = svg
            link = posixpath.relpath(path, posixpath.dirname(self.page) or ".")
            images += f"![{markup.escape_text(alt)}]({link}#only-{theme}){{ {width=} {height=} }}"
        return images
