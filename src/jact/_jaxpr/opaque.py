"""Finding the activations that an interpreter cannot reach."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from .._core.registry import ACTIVATIONS
from . import primitives
from .calls import ActivationCall, CallSource, outline_matches
from .ir import Equation, JaxprView, is_float, iter_equations
from .matchers.composites import match_formula
from .matchers.formulas import FORMULA_FUNCTIONS
from .matchers.libraries import get_jit_function, get_jit_source, match_library_call
from .matchers.unification import JAX_NN_FILES

DIFFERENTIATED = "code that is already differentiated"
CUSTOM_RULE = "a custom derivative rule"
WHILE_TEST = "the test of a while loop"
UNRECOGNISED = "a form that is not recognised"
_JACT_FILES = frozenset(entry.function.__code__.co_filename for entry in ACTIVATIONS.values())
_PRIMITIVE_FUNCTIONS = {"logistic": "sigmoid", "tanh": "tanh"}


class UnreachedCall(NamedTuple):
    """An activation that cannot be reached.

    Attributes:
        description: The kind of region that contains it.
        function: Its name, or None for a region whose contents are unknown.
        source: Whose code computes it.
        equation: The equation of the searched jaxpr that is, ends or contains it.
    """

    description: str
    function: str | None
    source: CallSource
    equation: Any


class OpaqueRegion(NamedTuple):
    """A kind of region, and the activations that are known to be in it."""

    description: str
    functions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{', '.join(self.functions) or 'anything'} in {self.description}"


def find_opaque_regions(jaxpr: JaxprView, closed: Collection[str]) -> list[OpaqueRegion]:
    calls = find_unreached_calls(jaxpr, closed)
    return group_by_region([call for call in calls if call.source != "formula"])


def group_by_region(calls: Sequence[UnreachedCall]) -> list[OpaqueRegion]:
    regions: dict[str, dict[str | None, None]] = {}
    for call in calls:
        regions.setdefault(call.description, {})[call.function] = None
    return [OpaqueRegion(key, tuple(filter(None, names))) for key, names in regions.items()]


def find_unreached_calls(jaxpr: JaxprView, closed: Collection[str]) -> list[UnreachedCall]:
    """Searches an outlined jaxpr. `closed` may contain `CUSTOM_RULE` and `WHILE_TEST`."""
    calls = list(_search_equations(jaxpr, closed))
    if any(
        isinstance(e, Equation) and e.is_differentiated for e in iter_equations(jaxpr.equations)
    ):
        calls += _search_differentiated(_outline_all(jaxpr))
    return calls


def _search_equations(jaxpr: JaxprView, closed: Collection[str]) -> Iterator[UnreachedCall]:
    for equation in jaxpr.equations:
        name = equation.primitive_name
        if isinstance(equation, ActivationCall):
            continue
        if not equation.is_differentiated and (function := _identify_unproved(equation)):
            yield UnreachedCall(UNRECOGNISED, function, "jax.nn", equation)
        elif name not in primitives.CONTROL_FLOW:
            yield from _search_region(f"a {name}", equation)
        elif equation.is_differentiated:
            continue
        elif name == "custom_rule" and CUSTOM_RULE in closed:
            yield from _search_region(CUSTOM_RULE, equation)
        else:
            entered = equation.subjaxprs
            if name == "while" and WHILE_TEST in closed:
                condition, *entered = entered
                yield from _list_calls(WHILE_TEST, condition, None)
            for subjaxpr in entered:
                yield from _search_equations(subjaxpr, closed)


def _search_region(description: str, equation: Equation) -> Iterator[UnreachedCall]:
    """Yields every activation inside `equation`, through any primitive."""
    subjaxprs = equation.expand()
    if subjaxprs is None or equation.primitive_name in primitives.FOREIGN:
        yield UnreachedCall(description, None, "user", equation)
    # The calls inside control flow have sites of their own.
    container = None if equation.primitive_name in primitives.CONTROL_FLOW else equation
    for subjaxpr in subjaxprs or ():
        yield from _list_calls(description, subjaxpr, container)


def _list_calls(
    description: str, jaxpr: JaxprView, container: Equation | None
) -> Iterator[UnreachedCall]:
    """Yields the activations in `jaxpr`, located at `container` or else at their own equations."""

    def search(equations: Sequence[Any]) -> Iterator[UnreachedCall]:
        for item in equations:
            equation, call = _split_call(item)
            location = container or equation
            if container and (function := _find_inlined_function(equation)):
                yield UnreachedCall(description, function, "jact", location)
            elif call:
                if call.source != "formula" or call.function in FORMULA_FUNCTIONS:
                    yield UnreachedCall(description, _get_name(call), call.source, location)
                if call.source in ("formula", "user"):
                    yield from search(call.body.equations)
            elif equation.primitive_name in primitives.CONTROL_FLOW:
                yield from search([e for inner in equation.subjaxprs for e in inner.equations])
            else:
                for inner in equation.expand() or ():
                    yield from _list_calls(description, inner, location)

    return search(_outline_all(jaxpr).equations)


def _find_inlined_function(equation: Equation) -> str | None:
    """Returns the function of jact that traced `equation`. In a kernel, no `jit` names it."""
    callers = equation.list_callers(_JACT_FILES)
    return next((name for name in reversed(callers) if name in ACTIVATIONS), None)


def _outline_all(jaxpr: JaxprView) -> JaxprView:
    """Outlines the library calls and the formulas, in differentiated code too."""
    for match in (match_library_call, match_formula):
        jaxpr = outline_matches(jaxpr, match, enters_differentiated=True)
    return jaxpr


def _search_differentiated(jaxpr: JaxprView, is_inside: bool = False) -> Iterator[UnreachedCall]:
    """Yields the activations whose primal computation is in differentiated code."""
    for item in jaxpr.equations:
        equation, call = _split_call(item)
        is_differentiated = is_inside or equation.is_differentiated
        if "transpose(" in equation.scope:
            continue
        if call and call.source == "formula":
            if is_differentiated and call.function in FORMULA_FUNCTIONS:
                yield UnreachedCall(DIFFERENTIATED, call.function, "formula", equation)
            yield from _search_differentiated(call.body, is_inside)
            continue
        source = call.source if call else get_jit_source(equation)
        function = _find_calling_function(equation) if is_differentiated else None
        function = function or (_get_name(call) if call else get_jit_function(equation))
        if is_differentiated and function:
            yield UnreachedCall(DIFFERENTIATED, function, source, equation)
        if function is None or source == "user":
            for subjaxpr in equation.subjaxprs:
                inner = _outline_all(subjaxpr) if call else subjaxpr
                yield from _search_differentiated(inner, is_differentiated)


def _split_call(item: Equation | ActivationCall) -> tuple[Equation, ActivationCall | None]:
    return (item.last, item) if isinstance(item, ActivationCall) else (item, None)


def _get_name(call: ActivationCall) -> str:
    return call.gate_function or call.function


def _identify_unproved(equation: Equation) -> str | None:
    """Returns the function of `jax.nn` that an equation without a match appears to belong to."""
    if not (equation.outvars and is_float(equation.outvars[0])):
        return None
    if get_jit_source(equation) == "jax.nn" and (function := get_jit_function(equation)):
        return function
    return _find_calling_function(equation) or _PRIMITIVE_FUNCTIONS.get(equation.primitive_name)


def _find_calling_function(equation: Equation) -> str | None:
    """Returns "gelu" or "softmax" if `equation` is the transcendental part of that function."""
    if equation.primitive_name not in ("erfc", "exp", "tanh"):
        return None
    callers = equation.list_callers(JAX_NN_FILES)
    return next((name for name in ("gelu", "softmax") if name in callers), None)
