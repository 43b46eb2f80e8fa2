"""The registry of activations, which the tests, docs, benchmarks and tools all read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from jax import Array

from .activation_op import ActivationOp

type ActivationKind = Literal["elementwise", "gated", "reshaping", "simplex", "loss", "layout"]


@dataclass(frozen=True)
class Activation:
    """The registry entry of one public function.

    Attributes:
        function: The public function.
        kind: "elementwise" is `f(x)`, "gated" is `f(gate, value)`, and "reshaping" changes the
            shape. "simplex" maps rows to probabilities, "loss" maps each row to a scalar, and
            "layout" only rearranges data.
        family: The name of the module that defines `function`.
        op: The formulas and parameters, or None if the function is not built from a `Formula`.
    """

    function: Callable[..., Array]
    kind: ActivationKind
    family: str
    op: ActivationOp | None


ACTIVATIONS: dict[str, Activation] = {}
ALIASES = {"hard_swish": "hard_silu", "swish": "silu"}


def register_op(op: ActivationOp, kind: ActivationKind = "elementwise") -> Callable[..., Array]:
    """Adds `op.function` to `ACTIVATIONS`, and returns a function that calls `op`."""
    _add_entry(op.function, kind, op)
    return op.__call__  # Python calls a bound method faster than a callable instance.


def register_function[F: Callable[..., object]](
    kind: ActivationKind,
) -> Callable[[F], F]:
    """Returns a decorator that adds a function with no `Formula` to `ACTIVATIONS`."""

    def decorate(function: F) -> F:
        _add_entry(function, kind, None)
        return function

    return decorate


def _add_entry(function: Callable, kind: ActivationKind, op: ActivationOp | None) -> None:
    family = function.__module__.rpartition(".")[2]
    ACTIVATIONS[function.__name__] = Activation(function, kind, family, op)
