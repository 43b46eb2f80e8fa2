"""Speed and memory beside `jax.nn` and PyTorch. Run `python -m tools.benchmarks --help`."""

from .. import RECORDS

RESULTS = RECORDS / "benchmark.json"
COMPILED = RECORDS / "h100.json"
