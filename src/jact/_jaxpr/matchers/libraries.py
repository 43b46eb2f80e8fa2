"""Recognising the calls of jact's functions and of `jax.nn`'s.

A call of jact is identified by the reserved name of its `jit`. For `jax.nn`, a name or a primitive
only selects the references to try, and `unify` decides.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.registry import ACTIVATIONS
from ..._wrappers import CALL_PREFIX, INPUT_MARK, USER_PREFIX
from ..calls import ActivationCall, CallKind, CallSource, DefUseIndex, outline_equation
from ..ir import Equation, JaxprView, has_64_bit_type, is_float, is_literal, iter_equations, shape
from .unification import JAX_NN_FILES, Pattern, Proof, build_pattern, trace_reference, unify

_KINDS: dict[str, CallKind] = {"elementwise": "elementwise", "gated": "gated", "simplex": "rows"}
_GATED_PREFIX = "gated_"
# `jax.nn` wraps these in no `jit`, or, for `glu`, splits its input inside the `jit`.
_WITHOUT_JIT = frozenset({"gelu", "glu", "identity", "sigmoid", "softmax", "tanh"})


class _Reference(NamedTuple):
    """One way to call a function of `jax.nn`. `compute` takes `argument_names` as keywords."""

    function: str
    compute: Callable[..., Any]
    argument_names: tuple[str, ...] = ("x",)
    options: tuple[tuple[str, Any], ...] = ()


def _call_softmax(has_rule: bool, **arguments: Any) -> Any:
    with jax.softmax_custom_jvp(has_rule):
        return jax.nn.softmax(**arguments)


def _write_softmax(get_shift: Callable[[Any], Any], x: Any) -> Any:
    weights = jnp.exp(x - get_shift(x))
    return weights / weights.sum()


_SOFTMAX = functools.partial(_call_softmax, False)
# The references that are not one `jit`, by the primitive or the function of their last equation.
_INLINE_REFERENCES = {
    "logistic": [_Reference("sigmoid", jax.nn.sigmoid)],
    "tanh": [_Reference("tanh", lambda x: jax.nn.tanh(x))],
    "mul": [
        _Reference("silu", jax.nn.silu),
        *(
            _Reference("gelu", functools.partial(jax.nn.gelu, **dict([option])), options=(option,))
            for option in (("approximate", True), ("approximate", False))
        ),
    ],
    "div": [
        _Reference("softmax", _SOFTMAX),
        _Reference("softmax", functools.partial(_write_softmax, jnp.max)),
        _Reference(
            "softmax", functools.partial(_write_softmax, lambda x: lax.stop_gradient(x).max())
        ),
    ],
    "_where": [_Reference("softmax", _SOFTMAX, ("x", "where"))],
    "_softmax": [
        _Reference("softmax", functools.partial(_call_softmax, True), names)
        for names in (("x",), ("x", "where"))
    ],
}
# The functions that `jax.nn` defines as a custom rule around a `jit`.
_WITH_RULE = frozenset({"relu", "relu6", "log1mexp"})


def match_library_call(
    equation: Equation | ActivationCall, index: DefUseIndex
) -> ActivationCall | None:
    """Returns the call that ends at `equation`, if there is one."""
    if isinstance(equation, ActivationCall) or not equation.invars:
        return None
    if not is_float(equation.outvars[0]):
        return None
    if equation.primitive_name == "custom_rule":
        return _match_custom_rule(equation, index)
    if equation.primitive_name == "jit" and (name := get_jit_function(equation)):
        if get_jit_source(equation) != "jax.nn":
            return _outline_jact_call(equation, name)
        return _match_wrapper(equation, name)
    is_where = equation.name == "_where"
    return _match_inline(equation, index, "_where" if is_where else equation.primitive_name)


def get_jit_source(equation: Equation) -> CallSource:
    """Returns who created the `jit` that `get_jit_function` names."""
    if equation.name.startswith(USER_PREFIX):
        return "user"
    return "jact" if equation.name.startswith(CALL_PREFIX) else "jax.nn"


def is_tapped(equation: Equation) -> bool:
    """Returns True for the `jit` that `diagnostics.tap` puts around a function."""
    return any(inner.name == INPUT_MARK for body in equation.subjaxprs for inner in body.equations)


def get_jit_function(equation: Equation) -> str | None:
    """Returns the activation that a `jit` is named for, if jact or `jax.nn` created the `jit`."""
    if equation.primitive_name != "jit":
        return None
    if equation.name.startswith(USER_PREFIX):
        return equation.name.removeprefix(USER_PREFIX)
    name = equation.name.removeprefix(CALL_PREFIX)
    if name != equation.name:
        name = name.removeprefix(_GATED_PREFIX)
        return name if name in ACTIVATIONS and name != "identity" else None
    (body,) = equation.subjaxprs
    if name not in ACTIVATIONS or name in _WITHOUT_JIT or body.file not in JAX_NN_FILES:
        return None
    # `jax.jit(jax.nn.elu)` has the same name and file as the `jit` inside it.
    inner = iter_equations(body.equations)
    inner_names = (e.function if isinstance(e, ActivationCall) else e.name for e in inner)
    return None if name in inner_names else name


def _get_kind(function: str) -> CallKind:
    return "gated" if function == "glu" else _KINDS.get(ACTIVATIONS[function].kind, "other")


def _outline_jact_call(equation: Equation, name: str) -> ActivationCall:
    if equation.name.startswith(USER_PREFIX):
        first = _find_input_position(equation)
        order = sorted(range(len(equation.invars)), key=lambda position: position != first)
        return outline_equation(equation, name, "user", "elementwise", order)
    if equation.name.startswith(CALL_PREFIX + _GATED_PREFIX):
        return replace(outline_equation(equation, "gated", "jact", "gated"), gate_function=name)
    return outline_equation(equation, name, "jact", _get_kind(name))


def _find_input_position(equation: Equation) -> int:
    """Traced values that a user's function closes over come before x among its operands."""
    (body,), result_shape = equation.subjaxprs, shape(equation.outvars[0])
    marked = [inner.invars[0] for inner in body.equations if inner.name == INPUT_MARK]
    is_input = [v is marked[0] if marked else shape(v) == result_shape for v in body.invars]
    return int(np.argmax(is_input))


def _match_custom_rule(equation: Equation, index: DefUseIndex) -> ActivationCall | None:
    """Matches a rule around one activation: `jax.nn`'s own, or a user's surrogate gradient."""
    (body,) = equation.subjaxprs
    if body.function == "_softmax" and (call := _match_inline(equation, index, "_softmax")):
        return call
    if len(body.equations) != 1 or list(body.equations[0].outvars) != list(body.outvars):
        return None
    # A deep copy of `jax.nn.relu`, as in a copied model, has a name only on the `jit` in its rule.
    name = None if isinstance(only := body.equations[0], ActivationCall) else get_jit_function(only)
    if name in _WITH_RULE and (call := _match_wrapper(equation, name)):
        return call
    inner = match_library_call(only, DefUseIndex(body))
    if inner is None or list(inner.invars) != list(body.invars):
        return None
    return outline_equation(equation, inner.function, "user", inner.kind)


def _match_wrapper(equation: Equation, function: str) -> ActivationCall | None:
    """Proves that one `jit` or custom rule is a call of `function`, and names its operands."""
    body = outline_equation(equation, function, "jax.nn", "other").body
    index, has_64_bits = DefUseIndex(body), has_64_bit_type([*body.invars, *body.outvars])
    for names in _iter_argument_orders(function, body):
        types = tuple((v.aval.dtype, v.aval.weak_type) for v in body.invars)
        # The x64 mode of the call is not recorded, and it sets the dtypes of some constants.
        for x64 in (True,) if has_64_bits else (False, True):
            pattern = _get_pattern(getattr(jax.nn, function), names, types, x64)
            proof = unify(pattern, body.outvars[0], index, binds_inputs_only=True)
            if proof and all(
                proof.arguments[name].atom is v for name, v in zip(names, body.invars, strict=True)
            ):
                ordered_names = sorted(names, key=lambda name: name != "x")
                order = list(map(names.index, ordered_names))
                call = outline_equation(equation, function, "jax.nn", _get_kind(function), order)
                return attach_proof(call, proof, ordered_names)
    return None


def _iter_argument_orders(function: str, body: JaxprView) -> Iterator[tuple[str, ...]]:
    """Yields the possible names of the operands. `jit` sorts keyword arguments by name."""
    if len(body.invars) == 1:
        yield ("x",)
    elif len(body.invars) == 2:
        for name in inspect.signature(getattr(jax.nn, function)).parameters.keys() - {"x", "axis"}:
            for names in (("x", name), (name, "x")):
                if name != "where" or body.invars[names.index(name)].aval.dtype == np.bool:
                    yield names


def _match_inline(equation: Equation, index: DefUseIndex, key: str) -> ActivationCall | None:
    (result,) = equation.outvars
    dtype = result.aval.dtype
    # The 8-bit formats have no implicit promotion, so `jax.nn`'s expressions cannot be traced.
    if dtype.itemsize == 1 and len(equation.invars) > 1:
        return None
    for function, compute, names, options in _INLINE_REFERENCES.get(key, ()):
        types = ((dtype, False), (np.dtype(bool), False))[: len(names)]
        proof = unify(_get_pattern(compute, names, types, dtype.itemsize == 8), result, index)
        if proof is None:
            continue
        inputs = [proof.arguments[name].atom for name in names]
        if len(equation.invars) == 1:
            call = outline_equation(equation, function, "jax.nn", _get_kind(function))
        elif any(map(is_literal, inputs)):
            continue
        else:
            call = index.outline(inputs, equation, function, "jax.nn", _get_kind(function))
        if len(call.invars) == len(inputs):
            return attach_proof(call, proof, names, dict(options))
    return None


def attach_proof(
    call: ActivationCall,
    proof: Proof,
    argument_names: Sequence[str],
    options: Mapping[str, Any] | None = None,
) -> ActivationCall:
    return replace(
        call,
        options=options or {},
        argument_names=argument_names,
        operand_axes=[proof.arguments[name].labels for name in argument_names],
        reduced_axes=proof.reduced_axes,
    )


@functools.cache
def _get_pattern(
    compute: Callable[..., Any],
    names: tuple[str, ...],
    types: tuple[tuple[np.dtype, bool], ...],
    x64: bool,
) -> Pattern:
    return build_pattern(trace_reference(compute, dict(zip(names, types, strict=True)), x64), names)
