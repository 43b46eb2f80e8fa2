"""Runs the site's jobs in parallel, in a subprocess that starts in the repository's root."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import ROOT

# Persists across the rebuilds of `mkdocs serve`, so that only changed pages run again.
_result_cache: dict[tuple, object] = {}


def run_jobs(jobs: list[tuple]) -> list:
    """Returns the result of each job `(function, *arguments)`."""
    if pending_jobs := [job for job in jobs if job not in _result_cache]:
        with tempfile.TemporaryDirectory() as directory:
            pickle_path = Path(directory, "jobs")
            pickle_path.write_bytes(pickle.dumps(pending_jobs))
            # Workers import this package by name, and MkDocs removes it from its own sys.path.
            command = [sys.executable, "-m", __name__, pickle_path]
            subprocess.run(command, cwd=ROOT, check=True)
            _result_cache.update(
                zip(pending_jobs, pickle.loads(pickle_path.read_bytes()), strict=True)
            )
    return [_result_cache[job] for job in jobs]


def _replace_jobs_with_results(pickle_path: Path) -> None:
    # Forking is unsafe once JAX has started its threads.
    pool = ProcessPoolExecutor(min(os.cpu_count() or 1, 4), multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(*job) for job in pickle.loads(pickle_path.read_bytes())]
        pickle_path.write_bytes(pickle.dumps([future.result() for future in futures]))
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    _replace_jobs_with_results(Path(sys.argv[1]))
