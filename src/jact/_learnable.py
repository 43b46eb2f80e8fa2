"""The implementation that is common to the `Learnable` layers of NNX, Linen and Equinox."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike, DTypeLike

from ._conventions.bound import (
    SETTINGS,
    Bound,
    bind,
    get_function_name,
    is_builtin,
    list_input_names,
    list_parameter_names,
    unbind,
)
from ._core import checks
from ._core.domains import list_banded_parameters
from ._numerics import dtypes
from ._projection import project_parameters

type Function = Callable[..., Array]

_REQUIRED = inspect.Parameter.empty


def split_parameters(
    activation: Function, keywords: Mapping[str, Any]
) -> tuple[Function, dict[str, Any]]:
    """Returns the activation with its settings applied, and the values to train."""
    if not callable(activation):
        raise TypeError(
            f"Learnable: activation must be a function, got {activation!r:.60}. "
            "Use jact.get to look up a name."
        )
    name = get_function_name(activation)
    trainable = (
        ", ".join(p for p in list_parameter_names(activation) if p not in SETTINGS) or "none"
    )
    try:
        inspect.signature(activation).bind_partial(*list_input_names(activation), **keywords)
    except TypeError as error:
        raise TypeError(f"Learnable: {name}() {error}. Its parameters: {trainable}.") from None
    function, bound_parameters = unbind(activation)
    values = {
        p: _check_initial_value(p, value, allow_pytree=not is_builtin(function))
        for p, value in keywords.items()
        if _is_trainable(p, value)
    }
    if not values:
        raise ValueError(
            "Learnable: pass the initial value of at least one parameter as a keyword, got none. "
            f"The parameters of {name}: {trainable}."
        )
    settings = {
        p: value for p, value in {**bound_parameters, **keywords}.items() if p not in values
    }
    return bind(function, settings), values


def check_initial_values(activation: Function, values: Mapping[str, Any], dtype: DTypeLike) -> None:
    """Raises if `dtype` is not a float dtype, or a value is outside the function's domain."""
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(
            f"Learnable: parameters need a float dtype, got {jnp.dtype(dtype)}. "
            "Omit the dtype to use float32."
        )
    _check_domain(activation, values)


def copy_as_parameter(value: Any, dtype: DTypeLike) -> Any:
    # Copied, since two parameters that share a buffer cannot both be donated.
    return jax.tree.map(lambda leaf: jnp.array(leaf, dtype), value)


def is_initially_positive(activation: Function, values: Mapping[str, Any]) -> Any:
    """Returns True if some parameters have an `overflow_band`, and all of those start >= 0.

    The result is traced if those initial values are.
    """
    names = [name for name in list_banded_parameters(unbind(activation)[0]) if name in values]
    with jax.ensure_compile_time_eval():
        return bool(names) and jnp.stack([jnp.all(values[name] >= 0) for name in names]).all()


class PositiveBound(Bound):
    """Marks the activation of a layer whose parameter stays out of its `overflow_band`.

    An Equinox layer cannot hold this as a field, since earlier pickles would lack it.
    """


def record_initial_sign(activation: Function, values: Mapping[str, Any]) -> Function:
    """Returns a `PositiveBound` if `is_initially_positive` is True, or is traced."""
    is_positive = is_initially_positive(activation, values)
    if not (isinstance(is_positive, Tracer) or is_positive):
        return activation
    function, settings = unbind(activation)
    return PositiveBound(function, **settings)


def apply_activation(
    activation: Function,
    parameters: Mapping[str, Any],
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    keeps_positive: Any = False,
) -> Array:
    """Calls `activation`. The result has the inputs' dtype, regardless of the parameters'."""
    keeps_positive = isinstance(activation, PositiveBound) or keeps_positive
    parameters = project_parameters(activation, parameters, options, keeps_positive)
    y = activation(*inputs, **parameters, **options)
    arrays = [x for x in inputs if isinstance(x, Array | np.ndarray)]
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]
    if not floats or any(x.dtype == y.dtype for x in floats):
        return y
    # jact's functions preserve the input dtype, but a plain JAX formula promotes it.
    return dtypes.round_to_dtype(y, jnp.result_type(*floats))


def _is_trainable(name: str, value: Any) -> bool:
    return name not in SETTINGS and value is not None


def _check_initial_value(name: str, value: Any, *, allow_pytree: bool) -> Any:
    if not allow_pytree:
        return _check_leaf(name, value)
    return jax.tree.map_with_path(
        lambda path, leaf: _check_leaf(name + jax.tree_util.keystr(path), leaf),
        value,
        is_leaf=lambda node: hasattr(node, "__jax_array__"),
    )


def _check_leaf(name: str, value: Any) -> ArrayLike:
    if isinstance(value, bool):
        raise TypeError(
            f"Learnable: {name}={value} cannot be trained. Bind it with functools.partial."
        )
    value = checks.check_array_like("Learnable", name, value)
    checks.check_real("Learnable", name, jnp.asarray(value))
    return value


def _check_domain(activation: Function, values: Mapping[str, ArrayLike]) -> None:
    """Validates a built-in function's initial values now, since under `jit` they are tracers."""
    function, fixed = unbind(activation)
    arguments_by_name = {
        p: value for p, value in {**fixed, **values}.items() if _is_trainable(p, value)
    }
    is_traced = any(isinstance(value, Tracer) for value in arguments_by_name.values())
    if is_traced or not is_builtin(function):
        return
    shape = checks.check_broadcastable(
        "Learnable", {p: np.shape(v) for p, v in arguments_by_name.items()}
    )
    # A trailing axis of size 1 is also valid for functions that take one value for each row.
    arguments_by_name = {
        p: np.asarray(v)[..., None] if np.ndim(v) else v for p, v in arguments_by_name.items()
    }
    inputs = [jax.ShapeDtypeStruct((*shape, 1), jnp.float32) for _ in list_input_names(function)]
    arguments = inspect.signature(function).parameters
    if "key" in arguments:
        arguments_by_name["key"] = np.zeros(2, np.uint32)  # Only its shape is used.
    if all(
        p in arguments_by_name or arguments[p].default is not _REQUIRED
        for p in list_parameter_names(function)
    ):
        jax.eval_shape(lambda *xs: function(*xs, **arguments_by_name), *inputs)
