"""Runs a suite's cases: it compiles several in parallel, and then measures them one at a time."""

import itertools
import os
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

type Measurement = Callable[[], dict]

# JAX can raise a StoreException if two threads differentiate the same jitted function at once.
TRACING_LOCK = threading.Lock()


class Job(NamedTuple):
    """One case of a suite.

    Attributes:
        labels: The fields that identify the case in the results.
        prepare: Does the untimed work, such as compiling, and returns the function that measures.
    """

    labels: dict
    prepare: Callable[[], Measurement]


def is_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def run_jobs(jobs: Iterable[Job]) -> Iterator[dict]:
    """Yields each job's labels with its figures, or with an "error" if it raised."""
    # A CPU run also records compile times, which parallel compilation would distort.
    worker_count = (os.cpu_count() or 1) if is_accelerator() else 1
    with ThreadPoolExecutor(worker_count) as pool:
        for batch in itertools.batched(jobs, worker_count):
            # No timing starts until the whole batch is compiled.
            measurements = list(pool.map(lambda job: _call_guarded(job, job.prepare), batch))
            for job, measure in zip(batch, measurements, strict=True):
                yield job.labels | (_call_guarded(job, measure) if callable(measure) else measure)


def _call_guarded[Result](job: Job, function: Callable[[], Result]) -> Result | dict:
    try:
        with jax.enable_x64(job.labels.get("dtype") == "float64"):
            return function()
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}"[:300]}
