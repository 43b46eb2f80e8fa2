"""Renders other frameworks' names for jact's functions, and their known differences."""

import inspect
import math
from collections.abc import Callable

import jax

from jact._conventions.bound import Bound, get_function_name, unbind
from jact._conventions.tables import CONVENTIONS
from jact._core.registry import ACTIVATIONS
from tests.reference.differences import FAULTS, REMARKS, Fault

from . import markup


def format_call(bound_function: Callable[..., jax.Array]) -> str:
    """Returns the source of a call, with a variable for each required argument."""
    function, keywords = unbind(bound_function)
    arguments = [
        *_get_required_arguments(bound_function),
        *(f"{key}={value!r}" for key, value in keywords.items()),
    ]
    return f"jact.{function.__name__}({', '.join(arguments)})".replace("'", '"')


def _get_required_arguments(function: Callable[..., jax.Array]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    required = (p for p in parameters if p.default is p.empty)
    return [f"{p.name}={p.name}" if p.kind is p.KEYWORD_ONLY else p.name for p in required]


def render_name_table() -> str:
    """Renders a table with a row for each function and a column for each other framework."""
    foreign = {key: table for key, table in CONVENTIONS.items() if key != "jax"}
    rows: dict[Callable, dict[str, list[str]]] = {}
    for convention, table in foreign.items():
        for spelling, function in table.meanings.items():
            rows.setdefault(function, {}).setdefault(convention, []).append(spelling)

    def format_jact_cell(function: Callable) -> str:
        if (name := get_function_name(function)) in ACTIVATIONS:
            return f"[`{format_call(function)}`](functions/{name}.md)"
        convention, (spelling, *_) = next(iter(rows[function].items()))
        arguments = ", ".join(_get_required_arguments(function))
        return f'`jact.get("{spelling}", "{convention}")({arguments})`'

    def format_names(function: Callable, convention: str) -> str:
        return "<br>".join(f"`{name}`" for name in rows[function].get(convention, ()))

    ordered = sorted(
        rows, key=lambda m: (get_function_name(m) not in ACTIVATIONS, format_jact_cell(m))
    )
    body = (
        [format_jact_cell(m), *(format_names(m, convention) for convention in foreign)]
        for m in ordered
    )
    return markup.render_table(["In jact", *(table.title for table in foreign.values())], body)


def find_equivalents(function_name: str) -> dict[str, list[str]]:
    """Returns each convention's names for a function, with the arguments that jact needs to match.

    An entry is code, such as `nn.ReLU` or `HardSigmoid = jact.hard_sigmoid(x, slope=0.2)`.
    """
    function = _get_function(function_name)
    equivalents: dict[str, list[str]] = {}
    for convention, table in CONVENTIONS.items():
        for spelling, bound_function in table.meanings.items():
            base_function, parameters = unbind(bound_function)
            # Compared by name, because a convention's variant of a function is another object.
            if get_function_name(base_function) == get_function_name(function) and (
                convention != "jax" or hasattr(jax.nn, spelling)
            ):
                suffix = f" = {format_call(bound_function)}" if parameters else ""
                equivalents.setdefault(convention, []).append(table.format_path(spelling) + suffix)
    return equivalents


def get_notes(function_name: str) -> list[str]:
    """Returns Markdown sentences on where other frameworks differ from the function."""
    function = _get_function(function_name)
    faults = [_describe_fault(fault) for fault in FAULTS if unbind(fault.function)[0] is function]
    return REMARKS.get(function.__name__, []) + faults


def _get_function(name: str) -> Callable[..., jax.Array]:
    if (function := CONVENTIONS["jax"].meanings.get(name)) is None:
        raise ValueError(f"jact has no function {name!r}. jact.names() lists them.")
    return function


def _describe_fault(fault: Fault) -> str:
    titles = markup.join_with_and(
        [CONVENTIONS[convention].title for convention in fault.conventions]
    )
    form = f" of `{format_call(fault.function)}`" if isinstance(fault.function, Bound) else ""
    x, actual, expected = (
        "NaN" if math.isnan(number) else f"{number:g}"
        for number in (fault.x, fault.framework_result, fault.expected)
    )
    return (
        f"In {titles}, the float32 {fault.quantity}{form} at {x} is {actual}. "
        f"jact gives the correct result, {expected}."
    )
