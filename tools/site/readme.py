"""Writes the benchmark's headline figures into the README. Run `python -m tools.site.readme`."""

import re

from tools.benchmarks import report

from . import ROOT, speed
from .performance import losses, memory, models

FILE = ROOT / "README.md"
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _render_headline(runs: list[dict]) -> str:
    cells = {(c["case"], c["recomputes"]): c for c in report.load_h100_record()["cells"]}
    blocks = cells["GELU feed-forward blocks without normalisation, scanned", "nothing"]
    lines = [
        "- **Training memory.** For scanned GELU feed-forward blocks without normalisation, "
        "compiled for an H100, "
        f"`jax.nn` needs {report.compute_memory_ratio(blocks):.1f} times as much as jact, and "
        f"{report.compute_recompute_memory_ratio(blocks):.1f} times as much as with `recompute`. "
        "Most models gain less, and [some lose](#figures)."
    ]
    for run in runs:
        cells = report.select_cells(run, "models")
        limit = report.compute_mean(cells, lambda cell: report.compute_ratio(cell, bottom="free"))
        lines.append(
            f"- **Time.** Over {len(cells)} models on {run['hardware']}, jact is "
            f"{report.compute_mean(cells):.2f} times as fast as `jax.nn` with JAX {run['jax']}. "
            f"One multiplication in place of each activation would give {limit:.2f}."
        )
    return "\n".join(lines)


def _render_figures(run: dict) -> str:
    return "\n\n".join(
        (
            memory.render_summary(),
            f"These steps ran on {speed.describe_platform(run)}. The *free* activation is one "
            "multiplication, which limits what any library can gain.",
            models.render_means(run),
            "jact is behind in these cases, on the same CPU and JAX:",
            losses.render_overview(run),
        )
    )


def render_readme() -> str:
    """The README as it should be."""
    runs = [run for run in report.load_runs() if report.select_cells(run, "models")]
    parts = {"headline": _render_headline(runs), "figures": _render_figures(runs[0])}
    return _PART.sub(lambda m: f"{m[1]}{parts[m[2]]}\n\n{m[3]}", FILE.read_text("utf-8"))


if __name__ == "__main__":
    FILE.write_text(render_readme(), "utf-8")
