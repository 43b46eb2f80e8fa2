"""Recognising activations that a model writes out: formulas, and gated units as products."""

from dataclasses import replace
from typing import Any

from .. import primitives
from ..calls import ActivationCall, DefUseIndex
from ..ir import Atom, Equation, is_float, is_literal, is_zero, iter_equations, shape

_ARITHMETIC = primitives.CASTS | primitives.parse_names(
    "add sub mul div neg broadcast_in_dim integer_pow square pow sqrt jit copy copy_p"
)
_POINTWISE = primitives.ELEMENTWISE | primitives.COPIES | _ARITHMETIC
# A formula's name, from the operation that joins its branches and the functions in it. The name
# is only a label: diagnostics measures what a unit does, and `swap` calls `prove_formula`.
_NAMES = {
    (join, primitives.parse_names(functions)): name
    for name, forms in {
        "silu": [("mul", "sigmoid"), ("div", "exp")],
        "gelu": [("mul", "erf"), ("mul", "erfc")],
        "mish": [("mul", "softplus tanh"), ("mul", "exp log1p tanh"), ("mul", "exp log tanh")],
        "hard_silu": [("mul", "relu6"), ("mul", "hard_sigmoid")],
        "relu": [("mul", "sign")],
        "leaky_relu": [("max", ""), ("select_n", "sign")],
        "elu": [("select_n", "sign exp"), ("select_n", "sign expm1")],
    }.items()
    for join, functions in forms
}


def match_gated_unit(
    equation: Equation | ActivationCall, index: DefUseIndex
) -> ActivationCall | None:
    """`f(gate) * value`, where nothing else reads `f(gate)`."""
    if (
        isinstance(equation, ActivationCall)
        or equation.primitive_name != "mul"
        or not is_float(equation.outvars[0])
    ):
        return None
    gates = [(gate, k) for k, v in enumerate(equation.invars) if (gate := _find_gate(v, index))]
    if len(gates) != 1:
        return None
    gate, value = gates[0][0], equation.invars[1 - gates[0][1]]
    source, result = index.skip_producers(value), equation.outvars[0]
    # A scale, a mask and the gate's own input are not values.
    if index.is_broadcast(value, result) or not is_float(source) or source is gate.invars[0]:
        return None
    if shape(gate.outvars[0]) != shape(result):
        return None
    parameters = (v for v in gate.invars[1:] if not is_literal(v) and v is not value)
    inputs = [gate.invars[0], value, *parameters]
    return replace(index.outline(inputs, equation, gate.function, gate.source, "gated"), gate=gate)


def _find_gate(atom: Atom, index: DefUseIndex) -> ActivationCall | None:
    while (equation := index.get_producer(atom)) and index.is_used_once(atom):
        if isinstance(equation, ActivationCall):
            return (
                equation
                if equation.kind == "elementwise" and not is_literal(equation.invars[0])
                else None
            )
        if equation.primitive_name not in ("convert_element_type", "copy"):
            break
        atom = equation.invars[0]
    return None


def match_formula(equation: Equation | ActivationCall, index: DefUseIndex) -> ActivationCall | None:
    """Matches `maximum(x, 0)`, or elementwise branches of one x that join at this equation."""
    if (
        isinstance(equation, ActivationCall)
        or not is_float(equation.outvars[0])
        or not _is_pointwise(equation)
    ):
        return None
    branches = _list_branches(equation, index)
    join = min(
        _collect_functions([equation]) & {"max", "select_n"}, default=equation.primitive_name
    )
    has_zero = _has_zero_operand(equation, index)
    if len(branches) == 1 and _collect_functions([equation]) == {"max"} and has_zero:
        return index.outline(branches, equation, "relu", "formula", "elementwise")
    if len(branches) < 2 or (x := _find_common_source(branches, index)) is None or not is_float(x):
        return None
    inner, parameters = _slice_formula(x, equation, index)
    functions = _collect_functions(inner) - {join}
    comparisons = [s for s in inner if s.primitive_name in primitives.COMPARISONS]
    if comparisons and all(any(map(is_zero, c.invars)) for c in comparisons):
        functions = (functions - primitives.COMPARISONS) | {"sign"}
    name = _NAMES.get((join, frozenset(functions - {"select_n"})))
    if name == "leaky_relu" and join == "select_n" and len(branches) < 3:
        # One operand is a constant. If it is nonzero, this is a clamp that guards a division.
        name = "relu" if has_zero else None
    addition_count = sum(e.primitive_name == "add" for e in inner)
    if (join, functions, addition_count) == ("mul", {"tanh"}, 2):
        name = "gelu"
    if join in ("add", "sub"):
        # A PReLU is a sum of rectifiers. Other sums, such as a cross-entropy, stay separate calls.
        is_activation = any(_is_rectifier(e, index) for e in inner)
    else:
        is_activation = name is not None or any(isinstance(e, ActivationCall) for e in inner)
    if not is_activation:
        return None
    return index.outline([x, *parameters], equation, name or "formula", "formula", "elementwise")


def _has_zero_operand(equation: Equation, index: DefUseIndex) -> bool:
    skipped = primitives.CASTS | {"broadcast_in_dim"}
    return any(is_zero(index.skip_producers(v, skipped)) for v in equation.invars)


def _is_rectifier(equation: Equation | ActivationCall, index: DefUseIndex) -> bool:
    if isinstance(equation, ActivationCall):
        return equation.function == "relu"
    is_bound = _collect_functions([equation]) in ({"max"}, {"min"})
    return is_bound and _has_zero_operand(equation, index)


def _is_pointwise(equation: Any) -> bool:
    if isinstance(equation, ActivationCall):
        return equation.kind == "elementwise"
    return equation.primitive_name != "broadcast_in_dim" and all(
        s.kind == "elementwise" if isinstance(s, ActivationCall) else s.primitive_name in _POINTWISE
        for s in iter_equations([equation])
    )


def _collect_functions(equations: list[Any]) -> set[str]:
    names = (
        equation.function if isinstance(equation, ActivationCall) else equation.primitive_name
        for equation in iter_equations(equations)
    )
    return set(names) - _ARITHMETIC


def _list_branches(equation: Any, index: DefUseIndex) -> list[Atom]:
    """Returns the operands that have one element for each element of the result."""
    full = (v for v in equation.invars if not index.is_broadcast(v, equation.outvars[0]))
    return list(dict.fromkeys(v for v in full if shape(v) == shape(equation.outvars[0])))


def _find_common_source(branches: list[Atom], index: DefUseIndex) -> Atom | None:
    """Returns the last value of which every branch is an elementwise function."""
    frontier = set(branches)
    while len(frontier) > 1:
        latest = max(frontier, key=index.get_producer_index)
        equation = index.get_producer(latest)
        if (
            equation is None
            or not _is_pointwise(equation)
            or not (inputs := _list_branches(equation, index))
        ):
            return None
        frontier = (frontier - {latest}) | set(inputs)
    return frontier.pop()


def _slice_formula(x: Atom, last: Equation, index: DefUseIndex) -> tuple[list[Any], list[Atom]]:
    """Returns the equations from x to `last`, and the parameters that they take."""
    equations, parameters, stack = {}, {}, [last]
    while stack:
        if (equation := stack.pop()) in equations:
            continue
        equations[equation], branches = None, _list_branches(equation, index)
        stack += [index.get_producer(v) for v in branches if v is not x]
        others = (v for v in equation.invars if not is_literal(v) and v not in branches)
        parameters |= dict.fromkeys(others)
    return list(equations), list(parameters)
