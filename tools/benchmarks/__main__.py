"""Runs the benchmark on JAX's default backend. Nothing else should be running."""

import argparse
import datetime
import json
import os
import platform
import re
import sys
from pathlib import Path

import cpuinfo
import jax

from . import RESULTS, diagnostics, errors, interfaces, kernels, report, whole
from .jobs import is_accelerator, run_jobs

# With these, glibc keeps freed pages. Otherwise page faults favour the program that stores less.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_ARENA_MAX": "1",
}
SUITES = {
    "models": whole.make_model_jobs,
    "accuracy": errors.make_accuracy_jobs,
    "floor": kernels.make_floor_jobs,
    "memory": whole.make_memory_jobs,
    "watch": diagnostics.make_overhead_jobs,
    "functions": kernels.make_function_jobs,
    "rows": kernels.make_row_jobs,
    "sparse": kernels.make_sparse_jobs,
    "shapes": kernels.make_shape_jobs,
    "mapped": kernels.make_vmap_jobs,
    "eager": interfaces.make_eager_jobs,
    "interfaces": interfaces.make_interface_jobs,
    "tools": interfaces.make_tool_jobs,
}


def describe_hardware() -> str:
    if is_accelerator():
        return jax.devices()[0].device_kind
    return f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores"


def save_run(run: dict, path: Path) -> None:
    """Replaces the backend's run in `path`. Other cases stay if JAX and the hardware match."""
    runs = {old["backend"]: old for old in report.load_runs(path)} if path.exists() else {}
    old = runs.get(run["backend"], run)
    is_comparable = (old["jax"], old["hardware"]) == (run["jax"], run["hardware"])
    cells = [*old["cells"], *run["cells"]] if is_comparable else run["cells"]
    runs[run["backend"]] = run | {
        "cells": list({report.format_title(c): c for c in cells}.values())
    }
    text = json.dumps({"runs": list(runs.values())})
    # An interrupted write must not truncate the earlier results.
    temporary = path.with_suffix(".tmp")
    temporary.write_text(text.replace('{"suite"', '\n{"suite"').replace(", \n", ",\n") + "\n")
    temporary.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, help="run just these suites")
    parser.add_argument("--match", default="", help="run just the cases that match this regex")
    parser.add_argument(
        "--save",
        nargs="?",
        type=Path,
        const=RESULTS,
        metavar="FILE",
        help=f"write each result to FILE as it is measured (default: {RESULTS.name})",
    )
    options = parser.parse_args()

    if not is_accelerator() and not ALLOCATOR.items() <= os.environ.items():
        # glibc reads them only as a process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | ALLOCATOR)

    run = {
        "jax": jax.__version__,
        "python": platform.python_version(),
        "backend": jax.default_backend(),
        "hardware": describe_hardware(),
        "date": datetime.date.today().isoformat(),
        "cells": [],
    }
    for suite in options.only or SUITES:
        jobs = (job._replace(labels={"suite": suite} | job.labels) for job in SUITES[suite]())
        for cell in run_jobs(
            j for j in jobs if re.search(options.match, report.format_title(j.labels))
        ):
            run["cells"].append(cell)
            print(report.format_line(cell), flush=True)
            if options.save:
                save_run(run, options.save)
    if not run["cells"]:
        parser.error(f"no case matches --match={options.match!r}")
    print("\n" + report.summarize_runs([run]))
    if failures := report.get_failures(run):
        sys.exit("These cases failed:\n" + "\n".join(map(report.format_line, failures)))


if __name__ == "__main__":
    main()
