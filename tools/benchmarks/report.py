"""Reads and summarises results, for the terminal and for the site.

Every ratio is another contender's cost divided by jact's, so above 1 jact is ahead.
"""

import json
import math
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

from . import COMPILED, RESULTS

SMOOTH = (
    *("sigmoid", "tanh", "softplus", "log_sigmoid", "silu", "mish"),
    *("elu", "celu", "selu", "gelu", "gelu(approximate=False)"),
)


def load_runs(path: Path = RESULTS) -> list[dict]:
    """The saved run of each backend, the CPU's first."""
    return sorted(json.loads(path.read_text())["runs"], key=lambda run: run["backend"] != "cpu")


def load_h100_record() -> dict:
    """The models as compiled for an H100: the release of JAX, and the cells."""
    return json.loads(COMPILED.read_text())


def _get_main_figures(cell: dict) -> dict[str, float]:
    return cell.get("microseconds") or cell.get("bytes") or cell.get("ulp", {})


def compute_ratio(cell: dict, top: str = "jax.nn", bottom: str = "jact", unit: str = "") -> float:
    figures = cell.get(unit, {}) if unit else _get_main_figures(cell)
    return figures[top] / figures[bottom] if top in figures and bottom in figures else math.nan


def compute_torch_ratio(cell: dict) -> float:
    return compute_ratio(cell, "torch")


def compute_memory_ratio(cell: dict) -> float:
    return compute_ratio(cell, unit="bytes")


def compute_recompute_memory_ratio(cell: dict) -> float:
    return compute_ratio(cell, bottom="recompute", unit="bytes")


def compute_compile_ratio(cell: dict) -> float:
    return compute_ratio(cell, unit="compile seconds")


def select_cells(run: dict, suite: str, **values: Iterable[str]) -> list[dict]:
    """The suite's measured cells whose fields have one of the given values."""
    cells = (cell for cell in run["cells"] if cell["suite"] == suite and "error" not in cell)
    return [cell for cell in cells if all(cell[key] in values[key] for key in values)]


def get_failures(run: dict) -> list[dict]:
    return [cell for cell in run["cells"] if "error" in cell]


def format_label(cell: dict, *keys: str) -> str:
    parts = (cell[key] for key in keys if key in cell)
    return ", ".join(" × ".join(map(str, p)) if isinstance(p, list) else p for p in parts)


def format_title(cell: dict) -> str:
    """The text that identifies a cell within its run."""
    return format_label(cell, "suite", "case", "dtype", "mode", "shape")


def format_line(cell: dict) -> str:
    figures = _get_main_figures(cell)
    listed = "  ".join(f"{name} {value:.5g}" for name, value in figures.items())
    ratio = format_ratio(compute_ratio(cell))
    return f"{format_title(cell):75} {ratio:>6}  {cell.get('error', listed)}"


def format_ratio(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.2f}"


def compute_mean(cells: list[dict], measure: Callable[[dict], float] = compute_ratio) -> float:
    """The geometric mean over the cells that have this measure."""
    values = [value for cell in cells if not math.isnan(value := measure(cell))]
    return statistics.geometric_mean(values) if values else math.nan


def compute_noise(run: dict) -> float:
    """The factor within which 95% of the controls agree with the program that they repeat."""
    ratios = [compute_ratio(cell, "control", "jax.nn") for cell in run["cells"]]
    spreads = [max(r, 1 / r) for r in ratios if not math.isnan(r)]
    return statistics.quantiles(spreads, n=20)[-1] if len(spreads) > 1 else math.nan


def group_models(run: dict) -> dict[str, list[dict]]:
    groups = {
        "With derivatives in the loss": select_cells(run, "models", group=["derivatives"]),
        "With an ordinary loss, or none": select_cells(run, "models", group=["first order"]),
    }
    return {title: cells for title, cells in groups.items() if cells}


def group_kernels(run: dict) -> dict[str, list[dict]]:
    smooth = select_cells(run, "functions", case=SMOOTH)
    groups = {
        **{
            f"The {len(SMOOTH)} smooth drop-ins, {dtype}": [
                cell for cell in smooth if cell["dtype"] == dtype
            ]
            for dtype in ("float32", "bfloat16")
        },
        "The other functions": [c for c in select_cells(run, "functions") if c not in smooth],
        "Softmaxes on more shapes, gated units and an array parameter": select_cells(run, "rows"),
        "Other sizes, shapes and dtypes": select_cells(run, "shapes"),
        "Under `vmap`, in float16 and float64": select_cells(run, "mapped"),
    }
    return {title: cells for title, cells in groups.items() if cells}


def summarize_runs(runs: list[dict]) -> str:
    """The geometric mean of each group that each run measured."""
    return "\n\n".join(map(_summarize_run, runs))


def _summarize_run(run: dict) -> str:
    models = select_cells(run, "models")
    figures = {
        "Whole models, time": compute_mean(models),
        **{f"  {title}": compute_mean(cells) for title, cells in group_models(run).items()},
        "Whole models, scratch memory": compute_mean(models, compute_memory_ratio),
        "Whole models, compile time": compute_mean(models, compute_compile_ratio),
        "MLP blocks, scratch memory": compute_mean(select_cells(run, "memory")),
        **{f"{title}, time": compute_mean(cells) for title, cells in group_kernels(run).items()},
        "Single functions, time, against PyTorch": compute_mean(
            select_cells(run, "functions"), compute_torch_ratio
        ),
        "Elementwise functions, time, against x * 1.5": compute_mean(
            select_cells(run, "floor"), lambda cell: compute_ratio(cell, "floor")
        ),
    }
    lines = [f"{format_ratio(x):>6}  {name}" for name, x in figures.items() if not math.isnan(x)]
    heading = "jax.nn's cost divided by jact's, unless a line names another contender:"
    control = f"95% of the controls are within a factor of {format_ratio(compute_noise(run))}."
    return "\n".join([heading, *lines, control])
