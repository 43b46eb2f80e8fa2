"""Compiles the whole models for an H100 with XLA's GPU compiler. It needs no GPU and times nothing.

pip install -e ".[test]" --group gpu-compiler
JAX_PLATFORMS=cpu python -m tools.benchmarks.h100 [--save]
"""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import jax
from jax.experimental import topologies

from tests.reference.cases import ELEMENTWISE

from . import COMPILED
from .jobs import TRACING_LOCK
from .models import MODELS, Model, language, stacks
from .models.parts import Training
from .whole import LIBRARIES

# From NVIDIA's data sheet for the SXM model.
_DESCRIPTION = """
platform_name: "CUDA" device_description_str: "H100" dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
}
"""
_LAUNCH = re.compile(r"\s(?:fusion|custom-call|copy|sort)\(")


def compile_for_h100(function: Callable, *arguments, **options) -> jax.stages.Compiled:
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=_DESCRIPTION, topology="1x1x1"
    )
    mesh = jax.sharding.Mesh(topology.devices, "device")
    placed = jax.jit(function, in_shardings=jax.NamedSharding(mesh, jax.P()))
    with TRACING_LOCK:
        lowered = placed.lower(*arguments)
    return lowered.compile(options)


def count_kernels(compiled: jax.stages.Compiled) -> int:
    """The kernels and library calls in the program. A loop's body counts once."""
    text = compiled.as_text()
    fused = set(re.findall(r"calls=%([\w.-]+)", text))
    bodies = re.findall(r"^(?:ENTRY )?%([\w.-]+) .*?\{$(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    return sum(len(_LAUNCH.findall(body)) for name, body in bodies if name not in fused)


@dataclass(frozen=True)
class Step:
    """A model, and what its user recomputes: "nothing", "all but matmuls" or "activations"."""

    model: Model
    recomputes: str = "nothing"

    @property
    def id(self) -> str:
        return f"{self.model.id}, recomputing {self.recomputes}"

    def measure(self) -> dict:
        with jax.enable_x64(self.model.dtype == "float64"):
            programs = {name: self._compile(nn) for name, nn in LIBRARIES.items()}
            if self.recomputes == "nothing" and self.model.can_recompute:
                builders = {"swap": Model.build_swapped, "recompute": Model.build_recomputing}
                for name, build in builders.items():
                    step, arguments = build(self.model, large=True, abstract=True)
                    programs[name] = compile_for_h100(step, *arguments)
        return {
            "case": self.model.name,
            "dtype": self.model.dtype,
            "recomputes": self.recomputes,
            "bytes": {n: p.memory_analysis().temp_size_in_bytes for n, p in programs.items()},
            "kernels": {name: count_kernels(program) for name, program in programs.items()},
        }

    def _compile(self, nn) -> jax.stages.Compiled:
        model = self.model
        if self.recomputes == "activations":
            model = replace(model, options=model.options | {"recomputes": True})
        step, arguments = model.build(nn, large=True, abstract=True)
        if self.recomputes == "all but matmuls":
            step = Training(jax.checkpoint(step.loss, policy=jax.checkpoint_policies.dots_saveable))
        return compile_for_h100(step, *arguments)


# Without attention, so that what the activation stores is plain to see.
FEED_FORWARD = [
    Model(
        f"{name} feed-forward blocks, {'scanned' if scanned else 'unrolled'}",
        "bfloat16",
        language.transformer,
        {"gates": gates, "scanned": scanned, "attention": False},
    )
    for name, gates in (("GELU", "none"), ("SwiGLU", "fused"))
    for scanned in (True, False)
]
# A normalisation stores arrays of its own, which no activation can save.
FEED_FORWARD.append(
    Model(
        "GELU feed-forward blocks without normalisation, scanned",
        "bfloat16",
        language.transformer,
        {"gates": "none", "scanned": True, "attention": False, "normalizes": False},
    )
)


# Each elementwise drop-in, in the block where XLA is most prone to store a kernel's intermediates.
DROP_IN_SWEEP = [
    Model(f"Deep convnet, {c.name}", "bfloat16", stacks.normalised_convnet, {"activation": c.name})
    for c in ELEMENTWISE
    if c.peer and c.is_default and c.name not in ("silu", "gelu")
]


def _iter_steps() -> Iterator[Step]:
    for model in (*MODELS, *FEED_FORWARD):
        yield Step(model)
        if isinstance(model.build(LIBRARIES["jact"], abstract=True)[0], Training):
            yield Step(model, "all but matmuls")
            if model.builder is language.transformer:
                yield Step(model, "activations")
    yield from map(Step, DROP_IN_SWEEP)


STEPS = list(_iter_steps())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks.h100", description=__doc__)
    parser.add_argument("--save", action="store_true", help=f"write {COMPILED.name}")
    options, cells = parser.parse_args(), []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for step, cell in zip(STEPS, pool.map(Step.measure, STEPS), strict=True):
            cells.append(cell)
            print(step.id, cell["bytes"], cell["kernels"], flush=True)
    if options.save:
        rows = ",\n".join(map(json.dumps, cells))
        COMPILED.write_text(f'{{"jax": "{jax.__version__}", "cells": [\n{rows}\n]}}\n')


if __name__ == "__main__":
    main()
