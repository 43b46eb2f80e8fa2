"""Choosing the function that replaces one activation call, and calling it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._conventions.bound import get_function_name, unbind
from .._core.registry import ACTIVATIONS, ALIASES
from .._functions.gated import gated
from .._jaxpr.calls import ActivationCall
from .._jaxpr.ir import shape

type Function = Callable[..., Array]
type Replacements = Mapping[str, Function]

# The gated unit that each activation is the gate of, and the reverse.
GATED_UNITS = {"silu": "swiglu", "gelu": "geglu", "relu": "reglu", "sigmoid": "glu"}
GATES = {unit: gate for gate, unit in GATED_UNITS.items()}


class Substitute(NamedTuple):
    """What runs instead of a call.

    Attributes:
        old: The name of the call.
        new: The name of the substitute.
        run: Takes the call's aligned operands.
        is_replacement: It calls a function from `replacements`, whose closure can change.
    """

    old: str
    new: str
    run: Function
    is_replacement: bool


def list_names(call: ActivationCall) -> list[str]:
    """Returns the keys of `replacements` that apply to a call: its name, then its gate's."""
    name = GATED_UNITS[call.function] if call.gate else call.function
    gate = call.gate_function or (GATES.get(name) if call.kind == "gated" else None)
    return [name, gate] if gate else [name]


def choose_substitute(call: ActivationCall, replacements: Replacements) -> Substitute | None:
    name, *gate = list_names(call)
    if name in replacements:
        function = replacements[name]
        run = functools.partial(_call_replacement, function, call)
        return Substitute(name, get_function_name(function), run, True)
    if gate and gate[0] in replacements:
        function = replacements[gate[0]]
        run = functools.partial(gated, function)
        return Substitute(name, f"gated({get_function_name(function)})", run, True)
    if call.source != "jax.nn":
        return None
    if name == "glu":
        run = functools.partial(gated, ACTIVATIONS["sigmoid"].function)
        return Substitute(name, name, run, False)
    new = ALIASES.get(name, name)
    function = functools.partial(ACTIVATIONS[new].function, **(call.gate or call).options)
    old = f"{gate[0]}(gate) * value" if gate else name
    return Substitute(old, new, functools.partial(_call_function, function, call), False)


def _call_replacement(function: Function, call: ActivationCall, x: Array, *others: Any) -> Array:
    result_shape = shape(call.outvars[0])
    if call.kind == "elementwise" and jnp.shape(x) != result_shape:
        # A parameter broadcast the result, and the replacement may not take that parameter.
        x = jnp.broadcast_to(x, result_shape)
    if list_names(call)[0] == "glu" and call.kind == "gated":
        return function(jnp.concatenate([*others, x], -1))
    return _call_function(function, call, x, *others)


def _call_function(function: Function, call: ActivationCall, *operands: Any) -> Array:
    """Calls `function` with the call's inputs, and with each parameter that it has a name for."""
    if call.kind == "rows":
        return function(operands[0], **_get_row_arguments(call, operands[1:]))
    input_count = 2 if call.kind == "gated" else 1
    parameters = dict(zip(_list_parameter_names(call), operands[input_count:], strict=False))
    if parameters:
        plain_function, fixed = unbind(function)
        accepted = inspect.signature(plain_function).parameters.keys() - fixed.keys()
        parameters = {name: x for name, x in parameters.items() if name in accepted}
    return function(*operands[:input_count], **parameters)


def _list_parameter_names(call: ActivationCall) -> Sequence[str]:
    if call.argument_names is not None:
        return call.argument_names[1:]
    kernel = ACTIVATIONS[call.function].op if call.source == "jact" else None
    return kernel.parameter_names if kernel else ()


def _get_row_arguments(call: ActivationCall, operands: Sequence[Any]) -> dict[str, Any]:
    """Returns `axis`, `where` and `sink`. The result depends on them, so none is ever dropped."""
    axes = tuple(axis - len(shape(call.outvars[0])) for axis in call.get_row_axes())
    arguments: dict[str, Any] = {"axis": axes[0] if len(axes) == 1 else axes}
    for atom, operand in zip(call.invars[1:], operands, strict=True):
        if jnp.issubdtype(atom.aval.dtype, jnp.bool):
            arguments["where"] = operand
        elif call.function in ("softmax", "log_softmax"):
            arguments["sink"] = operand
    return arguments
