"""Running a function that has collectives outside the `pmap` or `shard_map` that it is for."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax

# JAX has no interface that lists the axes a function needs, but its NameError names one.
_UNBOUND_AXIS = re.compile(r"unbound axis name: (.+?)(?:\. To fix|$)")


def call_with_axes[Output](function: Callable[[], Output], axis_names: Sequence[str]) -> Output:
    """Returns `function()` with each name bound to an axis of size 1, as on a single device."""
    if not axis_names:
        return function()
    mapped = jax.vmap(
        lambda: call_with_axes(function, axis_names[1:]), axis_name=axis_names[0], axis_size=1
    )
    return jax.tree.map(lambda x: x[0], mapped())


def trace_with_axes[Traced](trace: Callable[[], Traced]) -> tuple[Traced, list[str]]:
    """Returns `trace()`, which holds no tracer, and the axis names that had to be bound for it."""
    results: list[Any] = []
    axis_names: list[str] = []
    while not results:
        try:
            call_with_axes(lambda: results.append(trace()), axis_names)
        except NameError as error:
            match = _UNBOUND_AXIS.search(str(error))
            if match is None or match[1] in axis_names:
                raise
            axis_names.append(match[1])
    return results[0], axis_names
