"""Resolves a name in a convention, in any accepted spelling, to a function."""

from collections.abc import Callable
from typing import Any

from jax import Array

from .arguments import convert_arguments, find_jact_name
from .bound import bind, get_function_name, list_parameter_names, unbind
from .suggestions import describe_unknown_name
from .tables import CONVENTIONS, Convention


def resolve_name(name: str, convention: str, parameters: dict[str, Any]) -> Callable[..., Array]:
    table = _get_convention("get", convention)
    spelling = _find_spelling(name, convention)
    function, defaults = unbind(table.meanings[spelling])
    parameters = convert_arguments(convention, get_function_name(function), parameters)
    if not parameters.keys() <= {*list_parameter_names(function)}:
        function = table.extensions.get(spelling, function)
    accepted = list_parameter_names(function)
    if unknown := [parameter for parameter in parameters if parameter not in accepted]:
        jact_name = find_jact_name(convention, unknown[0], accepted)
        raise TypeError(
            f"get: {spelling!r} has no parameter {unknown[0]!r}. Parameters use jact's names, "
            f"and it takes {', '.join(accepted) or 'none'}."
            + (f" Pass the value of {unknown[0]} as {jact_name}." if jact_name else "")
        )
    return bind(function, defaults | parameters)


def list_spellings(convention: str) -> list[str]:
    return sorted(_get_convention("names", convention).meanings)


def _get_convention(caller: str, convention: str) -> Convention:
    if isinstance(convention, str) and convention in CONVENTIONS:
        return CONVENTIONS[convention]
    error = ValueError if isinstance(convention, str) else TypeError
    raise error(
        f"{caller}: convention must be one of {', '.join(map(repr, CONVENTIONS))}, "
        f"got {convention!r:.60}. Choose the framework that the name comes from."
    )


def _find_spelling(name: str, convention: str) -> str:
    """Returns the convention's canonical spelling of `name`, or raises if none is unique."""
    if not isinstance(name, str):
        raise TypeError(
            f"get: name must be a string, got {type(name).__name__} {name!r:.60}. "
            "If it is already a function, call it directly."
        )
    table = CONVENTIONS[convention]
    matches = table.match_spellings(name)
    if not matches:
        raise ValueError(describe_unknown_name(name, convention))
    if len({table.meanings[match] for match in matches}) > 1:
        choices = " or ".join(f"{match!r} for {table.meanings[match]}" for match in matches)
        raise ValueError(f"get: {name!r} is ambiguous in {table.title}. Write exactly {choices}.")
    return matches[0]
