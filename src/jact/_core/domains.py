"""Constraints on parameters.

A concrete value that violates one raises an error, and a traced value gives NaN. `Learnable`
uses them to project its parameters back into the domain.
"""

import abc
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.core import Tracer


class Domain(abc.ABC):
    """A constraint on the parameters that `arguments` names."""

    arguments: tuple[str, ...]

    @abc.abstractmethod
    def contains(self, *values: Any) -> Any:
        """Returns whether each element satisfies the constraint."""

    @abc.abstractmethod
    def describe(self) -> str:
        """Returns the constraint as a clause of an error message."""

    def check(self, function: str, parameters: dict[str, Any]) -> None:
        values = [parameters[name] for name in self.arguments]
        if any(isinstance(value, Tracer) for value in values):
            return
        concrete = [
            v if isinstance(v, float | int) else np.real(np.asarray(v)).astype(float)
            for v in values
        ]
        is_valid = self.contains(*concrete)
        if not (is_valid is True or np.all(is_valid)):
            description = ", ".join(
                f"{n}={v}" for n, v in zip(self.arguments, concrete, strict=True)
            )
            raise ValueError(
                f"{function}: {self.describe()}, got {description}. Pass a value in that range."
            )


@dataclass
class Interval(Domain):
    """low <= value <= high.

    Attributes:
        signed: The bounds apply to the absolute value.
        extra_value: One more valid value, 0 or inf.
        excludes_low: `low` itself is invalid.
        substitute: What `Learnable` uses for a value below `low`, if not `low`. At the lower
            bound of a scale, the gradient overflows or vanishes.
        overflow_band: The width of the interval below 0 in which the function overflows on
            ordinary inputs. `Learnable` keeps a positive parameter out of it.
    """

    name: str
    low: float
    high: float = math.inf
    signed: bool = False
    extra_value: float | None = None
    excludes_low: bool = False
    substitute: float | None = None
    overflow_band: float = 0.0

    def __post_init__(self) -> None:
        self.arguments = (self.name,)

    def contains(self, *values: Any) -> Any:
        value = abs(values[0]) if self.signed else values[0]
        is_inside = value > self.low if self.excludes_low else value >= self.low
        if self.high < math.inf:
            is_inside = is_inside & (value <= self.high)
        return is_inside if self.extra_value is None else is_inside | (value == self.extra_value)

    def describe(self) -> str:
        subject = f"|{self.name}|" if self.signed else self.name
        bounds = f"from {self.low:g} to {self.high:g}"
        if self.high == math.inf:
            bounds = f"{'greater than' if self.excludes_low else 'at least'} {self.low:g}"
        if self.extra_value is not None:
            bounds = f"0, or {bounds}" if self.extra_value == 0 else f"{bounds}, or inf"
        return f"{subject} must be {bounds}"


@dataclass
class Ordering(Domain):
    """One parameter is at most another."""

    lower: str
    upper: str

    def __post_init__(self) -> None:
        self.arguments = (self.lower, self.upper)

    def contains(self, *values: Any) -> Any:
        return values[0] <= values[1]

    def describe(self) -> str:
        return f"{self.lower} must be at most {self.upper}"


def make_scale_interval(name: str, low: float, high: float = math.inf, **options: Any) -> Interval:
    """Returns the interval of a scale in which every result is accurate."""
    return Interval(name, low, high, substitute=1e-3, **options)


def make_cap_interval(name: str) -> Interval:
    """Returns the interval of a soft cap, where inf means no cap."""
    return make_scale_interval(name, 1e-20, 1e30, extra_value=math.inf)


# For each function, the domains of each of its ops, keyed by that op's parameter names.
_DOMAINS: dict[Callable, dict[tuple[str, ...], Sequence[Domain]]] = defaultdict(dict)


def register_domains(
    function: Callable, parameter_names: Sequence[str], domains: Sequence[Domain]
) -> None:
    """Records the domains that apply when none of these parameters is None."""
    _DOMAINS[function][tuple(parameter_names)] = domains


def has_domains(function: Callable) -> bool:
    # Compared by identity, since a user's callable may be unhashable.
    return any(function is registered for registered in _DOMAINS)


def find_domains(function: Callable, arguments: Mapping[str, Any]) -> Sequence[Domain]:
    """Returns the domains that apply to a call of a function that `has_domains`."""
    domains_by_names = _DOMAINS[function]
    applicable = [
        names for names in domains_by_names if all(arguments.get(n) is not None for n in names)
    ]
    return domains_by_names[max(applicable, key=len)] if applicable else ()


def list_banded_parameters(function: Callable) -> list[str]:
    """Returns the names of a function's parameters that have an `overflow_band`."""
    domains_by_names = _DOMAINS[function].values() if has_domains(function) else ()
    intervals = (domain for domains in domains_by_names for domain in domains)
    return [d.name for d in intervals if isinstance(d, Interval) and d.overflow_band]
