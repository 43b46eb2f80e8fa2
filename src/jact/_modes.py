"""Detects `portable` and Pallas, the two contexts that allow only JAX's built-in primitives."""

import sys
import traceback
from contextlib import AbstractContextManager

import jax

# `jit` keys its caches on this, so a function is retraced when the value changes.
_PORTABLE = jax.make_user_context(default_value=False)


def portable() -> AbstractContextManager[None]:
    """Makes every activation plain JAX, for tools that read a jaxpr themselves.

    Inside the block, a function that `jax.nn` has is `jax.nn`'s, with the same graph. Every
    other is plain operations with no custom rule. A function that was compiled outside is
    traced again. This gives up jact's speed, its memory savings and its error bounds.

    Examples:
        >>> from jax.experimental.jet import jet
        >>> with jact.portable():
        ...     value, series = jet(jact.tanh, (0.0,), ([1.0, 0.0, 0.0],))
        >>> print(jnp.array(series).round(4) + 0)
        [ 1.  0. -2.]
    """
    return _PORTABLE(True)


def is_portable() -> bool:
    return _PORTABLE.value


def in_pallas() -> bool:
    """Returns True while a Pallas kernel is being traced. JAX has no public API for this."""
    if "jax._src.pallas" not in sys.modules:  # Every public Pallas module imports it.
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("jax._src.pallas.") for module in modules)


def should_inline() -> bool:
    """Returns True if jact's primitives must be expanded at trace time."""
    return is_portable() or in_pallas()
