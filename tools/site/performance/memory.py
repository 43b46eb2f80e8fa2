"""Scratch memory: of MLP blocks by activation, and of the models as compiled for an H100."""

import functools
import re

from tools.benchmarks import report

from .. import markup
from . import tables

_RECOMPUTED = {
    "nothing": "No `checkpoint`",
    "all but matmuls": "All but matmuls recomputed",
    "activations": "Activations recomputed",
}
_kernel_ratio = functools.partial(report.compute_ratio, unit="kernels")
_MEASURES = {
    tables.format_heading("Calling jact"): report.compute_memory_ratio,
    tables.format_heading("With swap"): functools.partial(
        report.compute_ratio, bottom="swap", unit="bytes"
    ),
    tables.format_heading("With recompute"): report.compute_recompute_memory_ratio,
}
# The models that each row of the summary covers, as patterns for their names.
_SUMMARY_ROWS = {
    "Scanned GELU feed-forward blocks": "GELU feed-forward blocks without normalisation",
    "The same with RMS normalisation": "GELU feed-forward blocks, scanned",
    "Deep unrolled GELU and SiLU stacks": (
        "Deep convnet, (GELU|SiLU)|Diffusion|Vision|.* feed-forward blocks, unrolled"
    ),
    "GPT and Llama with attention, bfloat16": "(GPT|Llama).*bfloat16",
    # The sweep of drop-ins repeats one model, so it would dominate this mean.
    "All ordinary training steps": "(?!Deep convnet, [a-z])",
}


def render_summary() -> str:
    """The memory of training steps on an H100 and a CPU, by how the model uses jact."""
    compiled, cpu_run = report.load_h100_record(), report.load_runs()[0]
    steps = [cell for cell in compiled["cells"] if "recompute" in cell["bytes"]]
    groups = {
        f"{title}, H100": [
            c for c in steps if re.match(pattern, report.format_label(c, "case", "dtype"))
        ]
        for title, pattern in _SUMMARY_ROWS.items()
    }
    groups["Scanned GELU feed-forward blocks, CPU"] = report.select_cells(
        cpu_run, "memory", case=["gelu"], mode=["scanned"]
    )
    groups["All ordinary training steps, CPU"] = [
        cell for cell in report.select_cells(cpu_run, "models") if "recompute" in cell["bytes"]
    ]
    counted = {f"{title} ({len(cells)})": cells for title, cells in groups.items()}
    return markup.join_blocks(
        tables.render_means("Scratch memory of a training step", counted, _MEASURES),
        "Each figure is a geometric mean, and the number of models is in brackets. The H100 steps "
        f"were compiled with JAX {compiled['jax']} and not run. The CPU steps were compiled with "
        f"JAX {cpu_run['jax']}.",
    )


def render_section(run: dict) -> str:
    cells = report.select_cells(run, "memory")
    grids = (
        tables.render_grid(corner, cells, ("case",), ("mode", "dtype"), measure)
        for corner, measure in _MEASURES.items()
        if "swap" not in corner  # It calls the same functions here.
    )
    return markup.join_blocks(*grids)


def render_h100() -> str:
    results = report.load_h100_record()
    cells = results["cells"]
    measures = {
        tables.format_heading("Scratch memory"): report.compute_memory_ratio,
        tables.format_heading("Kernels"): _kernel_ratio,
    }
    groups = {
        title: [cell for cell in cells if cell["recomputes"] == recomputed]
        for recomputed, title in _RECOMPUTED.items()
    }
    counted = {f"{title} ({len(group)})": group for title, group in groups.items()}
    worst = min(cells, key=report.compute_memory_ratio)
    each = (
        tables.render_grid(corner, cells, ("case", "dtype"), ("recomputes",), measure)
        for corner, measure in measures.items()
    )
    recomputed = {
        tables.format_name(c, "case", "dtype"): [c] for c in cells if "recompute" in c["bytes"]
    }
    return markup.join_blocks(
        tables.render_means("Geometric mean", counted, measures),
        f"Compiled with JAX {markup.escape_text(results['jax'])}. The lowest memory ratio is "
        f"{report.compute_memory_ratio(worst):.2f} ({tables.format_name(worst, 'case', 'dtype')}).",
        markup.render_details("Each model, by what is recomputed", markup.join_blocks(*each)),
        markup.render_details(
            "Each model, under swap",
            tables.render_means("Scratch memory", recomputed, _MEASURES),
        ),
    )
