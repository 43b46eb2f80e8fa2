"""Wrappers of `jit`, `custom_jvp` and `checkpoint` that inline under `portable` and Pallas."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ad_checkpoint, lax
from jax.core import Tracer
from jax.interpreters.partial_eval import DynamicJaxprTracer

from . import _modes

type ArrayFunction = Callable[..., Array]

# Every call of an activation appears in a jaxpr as a `jit` named this prefix plus its name.
CALL_PREFIX = "jact_"
# The prefix for a user's function, whose name may equal that of a built-in activation.
USER_PREFIX = "jact_user_"
# The name that `tap` gives x, to distinguish it from the values that the function closes over.
INPUT_MARK = "jact_tapped_input"
# The name by which a checkpoint policy can save the maximum and the sum of a `log_softmax`'s rows.
ROW_STATISTICS = "jact_row_statistics"


class NamedJit:
    """A `jit` named `prefix + name`.

    The first `static_count` arguments are static. The others are arrays or None.
    """

    def __init__(
        self, name: str, function: ArrayFunction, static_count: int = 0, prefix: str = CALL_PREFIX
    ) -> None:
        def call(*arguments: Any) -> Array:
            # Convert Python numbers explicitly, since an inlined call bypasses `jit`.
            arrays = (None if a is None else jnp.asarray(a) for a in arguments[static_count:])
            return function(*arguments[:static_count], *arrays)

        call.__name__ = call.__qualname__ = prefix + name
        self._inline, self._static_count = call, static_count
        self.jitted = jax.jit(call, static_argnums=tuple(range(static_count)))

    def __call__(self, *arguments: Any) -> Array:
        # `in_pallas` walks the call stack, which is too slow for an eager call.
        is_traced = isinstance(arguments[self._static_count], Tracer)
        if _modes.is_portable() or (is_traced and _modes.in_pallas()):
            return self._inline(*arguments)
        return self.jitted(*arguments)


def custom_jvp(
    function: ArrayFunction, rule: Callable, *, symbolic_zeros: bool = False, required: bool = False
) -> ArrayFunction:
    """Returns `function` with `rule` as its JVP rule.

    Unless `required` is True, the rule is omitted under `portable` and where Pallas could not lower
    it. JAX then differentiates `function` itself.
    """

    def call(*arguments: Any) -> Array:
        omits_rule, uses_symbolic_zeros = _modes.is_portable(), symbolic_zeros
        if _modes.in_pallas():
            # Pallas lowers few forms of `custom_jvp`, so keep the rule only if a transformation is
            # active. Differentiation removes the `custom_jvp` equation before lowering.
            tracers = [x for x in jax.tree.leaves(arguments) if isinstance(x, Tracer)]
            omits_rule |= all(isinstance(x, DynamicJaxprTracer) for x in tracers)
            uses_symbolic_zeros &= not (required or any(hasattr(x, "batch_dim") for x in tracers))
        if omits_rule and not required:
            return function(*arguments)
        wrapped = jax.custom_jvp(lambda *arguments: function(*arguments))
        wrapped.defjvp(rule, symbolic_zeros=uses_symbolic_zeros)
        return wrapped(*arguments)

    return call


def checkpoint(function: ArrayFunction, *, prevent_cse: bool = True) -> ArrayFunction:
    return function if _modes.should_inline() else jax.checkpoint(function, prevent_cse=prevent_cse)


def checkpoint_name(x: Array, name: str) -> Array:
    return x if _modes.should_inline() else ad_checkpoint.checkpoint_name(x, name)


def select_by_platform(*operands: Array, cpu: ArrayFunction, default: ArrayFunction) -> Array:
    """Calls `cpu` or the equivalent `default`, according to the platform at lowering."""
    if _modes.should_inline():
        return default(*operands)
    return lax.platform_dependent(*operands, cpu=cpu, default=default)
