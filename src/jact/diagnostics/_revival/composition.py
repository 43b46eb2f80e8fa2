"""What surrounds `reviving`'s update: other Optax transformations, and mapped axes."""

import inspect
import traceback
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

# These pass every step to the transformation that they wrap, and return its updates unchanged.
_TRANSPARENT_WRAPPERS = ("apply_if_finite", "inject_hyperparams")


def check_outermost(state: Any) -> None:
    """Raises if an Optax transformation on the call stack may alter or skip the updates.

    Revival is safe without this check, since it verifies its own updates. It would never
    complete, though, and a compiled step cannot raise an error that says why.
    """
    # Without a starting frame, Python 3.12 skips the innermost callers.
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        wrapper = frame.f_code.co_qualname.partition(".")[0]
        is_optax = frame.f_globals.get("__name__", "").startswith("optax.")
        if not is_optax or wrapper in _TRANSPARENT_WRAPPERS:
            continue
        if wrapper != "chain" or frame.f_locals["state"][-1] is not state:
            raise ValueError(
                f"reviving: it is inside optax.{wrapper}, which would change or skip the updates "
                f"that revive units. Make reviving the outermost transformation: "
                f"reviving(optax.{wrapper}(...), fn, init, batch, key=key)."
            )
        state = frame.f_locals["state"]


def get_varying_axes(tree: Any) -> set[Hashable]:
    """Returns the `shard_map` axes along which the type of any leaf varies."""
    return {a for x in jax.tree.leaves(tree) for a in jax.typeof(x).manual_axis_type.varying}


def cast_to_varying[Tree](tree: Tree, axes: set[Hashable]) -> Tree:
    def cast(x: Array) -> Array:
        missing = tuple(axes - get_varying_axes(x))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, tree)


def sum_over_replicas(sums: Array, weights: Iterable[Array]) -> Array:
    """Sums over each named axis along which `weights` are identical.

    Along any other axis the models are independent, as in a sweep over seeds.
    """
    # JAX has no other way to list the named axes of `vmap`.
    axis_names = core.unsafe_get_axis_names_DO_NOT_USE()  # pyright: ignore[reportPrivateImportUsage]
    if not axis_names:
        return sums
    bits = (lax.bitcast_convert_type(x.astype(np.float32), np.uint32) for x in weights)
    checksum = sum(x.sum(dtype=np.uint32) for x in bits)
    for name in axis_names:
        is_replicated = lax.pmax(checksum, name) == lax.pmin(checksum, name)
        sums = jnp.where(is_replicated, lax.psum(sums, name), sums)
    return sums
