"""The generated parts of the performance page, from the benchmark's saved results."""

from collections.abc import Callable

from tools.benchmarks import report

from .. import markup, speed
from . import kernels, losses, memory, models, overheads


def _for_each_run(part: Callable[[dict], str]) -> Callable[[], str]:
    """`part` of each backend's run that measured it, with the hardware and the JAX release."""

    def generate() -> str:
        bodies = {
            speed.format_title(run): markup.join_blocks(
                body, markup.render_note(f"Measured on {speed.describe_platform(run)}.")
            )
            for run in report.load_runs()
            if (body := part(run))
        }
        return markup.render_tabs(bodies)

    return generate


def _describe_noise() -> str:
    sentences = (
        f"On {speed.describe_platform(run)}, a time ratio from {1 / noise:.2f} to {noise:.2f} is "
        "within noise: that range holds 95% of the ratios of a program timed against itself."
        for run in report.load_runs()
        for noise in [report.compute_noise(run)]
    )
    failures = (
        f"{markup.escape_text(report.format_title(cell))} failed on "
        f"{speed.describe_platform(run)}, so no table has it."
        for run in report.load_runs()
        for cell in report.get_failures(run)
    )
    return " ".join([*sentences, *failures])


PARTS = {
    "noise": _describe_noise,
    "models": _for_each_run(models.render_section),
    "swap": _for_each_run(overheads.render_swap),
    "diagnostics": _for_each_run(overheads.render_diagnostics),
    "memory": _for_each_run(memory.render_section),
    "memory_summary": memory.render_summary,
    "recompute": _for_each_run(overheads.render_recompute),
    "h100": memory.render_h100,
    "kernels": _for_each_run(kernels.render_section),
    "floor": _for_each_run(kernels.render_floor),
    "tools": _for_each_run(kernels.render_tools),
    "losses": _for_each_run(losses.render_section),
}
