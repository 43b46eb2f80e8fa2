"""Reading the parameters of control-flow equations, and binding them with new subjaxprs."""

import contextlib
import functools
import importlib
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Jaxpr, jaxpr_as_fun
from jax.sharding import PartitionSpec, Sharding

from .ir import Equation


def disable_scan3() -> contextlib.AbstractContextManager[Any]:
    """Turns `jax_scan3` off in this thread. It keeps a carry in a mutable reference."""
    if not jax.config.values.get("jax_scan3"):
        return contextlib.nullcontext()
    return importlib.import_module("jax._src.config").scan3(False)


def split_loop_operands(equation: Equation, operands: Sequence[Any]) -> tuple[list[Any], ...]:
    """A `scan`'s (constants, carry, xs), or a `while`'s (cond_consts, body_consts, carry)."""
    params = equation._params
    if equation.primitive_name == "while":
        first, second = params["cond_nconsts"], params["body_nconsts"]
    else:
        first, second, _ = map(len, params["ft_in"].unpack())
    items = list(operands)
    return items[:first], items[first : first + second], items[first + second :]


def get_scan_options(equation: Equation) -> dict[str, Any]:
    return {key: equation._params[key] for key in ("length", "reverse", "unroll")}


def get_scan_length(scan: Equation) -> int:
    return scan._params["length"]


def get_checkpoint_options(equation: Equation) -> dict[str, Any]:
    return {key: equation._params[key] for key in ("prevent_cse", "policy")}


def is_plain_jit(equation: Equation) -> bool:
    """Returns True if inlining the `jit` would lose no effect, sharding, layout or option."""
    params = equation._params
    shardings = (*params["in_shardings"], *params["out_shardings"])
    options = (*params["in_layouts"], *params["out_layouts"], *params["donated_invars"])
    return not (
        equation.has_effects
        or params["compiler_options_kvs"]
        or any(options)
        or any(isinstance(sharding, Sharding) for sharding in shardings)
    )


def bind_jit(equation: Equation, jaxpr: Any, operands: Sequence[Any]) -> list[Any]:
    """Binds a `jit` with its own parameters and another `jaxpr`, which may have more results."""
    params, unspecified = equation._params, _get_unspecified_sharding()
    constant_count, extra_count = len(jaxpr.consts), len(jaxpr.outvars) - len(equation.outvars)
    return equation.bind_with(
        [*jaxpr.consts, *operands],
        # A constant may be a tracer, so the constants become the leading operands.
        jaxpr=Jaxpr(jaxpr, []),
        in_shardings=(unspecified,) * constant_count + params["in_shardings"],
        in_layouts=(None,) * constant_count + params["in_layouts"],
        donated_invars=(False,) * constant_count + params["donated_invars"],
        out_shardings=params["out_shardings"] + (unspecified,) * extra_count,
        out_layouts=params["out_layouts"] + (None,) * extra_count,
    )


@functools.cache
def _get_unspecified_sharding() -> Any:
    """Returns the default entry of a `jit`'s `in_shardings`, which has no public name."""
    with jax.disable_jit(False):
        return jax.make_jaxpr(jax.jit(lambda x: -x))(0.0).eqns[0].params["in_shardings"][0]


def bind_cond(equation: Equation, branches: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """Binds a `cond` with its own parameters, such as its platforms, and other `branches`."""
    index, *operands = operands
    constants = [constant for branch in branches for constant in branch.consts]
    signatures = [[v.aval for v in branch.constvars] for branch in branches]

    def add_constants(position: int) -> Any:
        """Returns a branch that takes the constants of all branches as its leading operands."""
        jaxpr = Jaxpr(branches[position], [])
        if not constants:
            return jaxpr
        trace = jax.make_jaxpr(lambda own, xs: jaxpr_as_fun(jaxpr)(*own[position], *xs))
        return trace(signatures, branches[position].in_avals)

    padded = tuple(map(add_constants, range(len(branches))))
    return equation.bind_with([index, *constants, *operands], branches=padded)


def get_shard_map_options(equation: Equation) -> dict[str, Any]:
    options = {key: equation._params[key] for key in ("mesh", "check_vma")}
    return options | {"axis_names": set(get_manual_axes(equation))}


def get_shard_specs(
    equation: Equation,
) -> tuple[tuple[PartitionSpec, ...], tuple[PartitionSpec, ...]]:
    return tuple(equation._params["in_specs"]), tuple(equation._params["out_specs"])


def get_manual_axes(equation: Equation) -> dict[Any, int]:
    """The size of each mesh axis that a `shard_map` maps over, in the mesh's order."""
    sizes = equation._params["mesh"].shape.items()
    return {axis: size for axis, size in sizes if axis in equation._params["newly_manual_axes"]}


def list_mesh_axes(spec: Any) -> tuple[Any, ...]:
    """The names in a partition spec, or in one of its entries."""
    if isinstance(spec, tuple | PartitionSpec):
        return tuple(axis for part in spec for axis in list_mesh_axes(part))
    return () if spec is None else (spec,)


def list_collective_axes(equation: Equation) -> tuple[Any, ...]:
    """The mesh axes of a collective. Those that `vmap` made positional are left out."""
    axes = list_mesh_axes(equation._params.get("axes", equation._params.get("axis_name")))
    return tuple(axis for axis in axes if not isinstance(axis, int))


def cast_to_varying(x: Array) -> Array:
    """Types x as differing between devices, so that branches and carries agree."""
    already = jax.typeof(x).manual_axis_type.varying
    missing = tuple(a for a in jax.sharding.get_abstract_mesh().manual_axes if a not in already)
    return lax.pcast(x, missing, to="varying") if missing else x


def replicate(x: Array) -> Array:
    """Returns x replicated on every device, if it is sharded along explicit mesh axes."""
    sharding = jax.typeof(x).sharding
    return jax.sharding.reshard(x, sharding.update(spec=jax.P())) if any(sharding.spec) else x
