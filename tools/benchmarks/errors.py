"""The accuracy suite, on the default backend. The tests hold the same errors to their bounds."""

import functools
from collections.abc import Iterator

import jax

from tests.reference import accuracy
from tests.reference.cases import ELEMENTWISE, Case

from .jobs import Job, Measurement


def _prepare(case: Case, dtype: str) -> Measurement:
    # Nothing here is timed, so all of it runs in the parallel stage.
    errors = accuracy.measure_errors(case, case.function, dtype)._asdict()
    return lambda: {"ulp": {part: round(error, 2) for part, error in errors.items()}}


def make_accuracy_jobs() -> Iterator[Job]:
    """The worst error of each elementwise function's value and gradient."""
    # A TPU only emulates float64.
    dtypes = ["bfloat16", "float16", "float32"] + ["float64"] * (jax.default_backend() != "tpu")
    for case in ELEMENTWISE:
        for dtype in dtypes:
            yield Job({"case": case.id, "dtype": dtype}, functools.partial(_prepare, case, dtype))
