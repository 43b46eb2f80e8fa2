"""Keys that tell whether two traces are the same program, so that it is compiled only once."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .ir import Atom, Equation, JaxprView, is_literal, list_jaxprs


class _IdentityKey:
    """Compares by identity, and keeps its object alive so that no other takes its `id`."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityKey) and other._value is self._value


def make_hashable(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | np.generic | int | float):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    try:
        hash(value)
    except TypeError:
        return _IdentityKey(value)
    return value


def compute_fingerprint(jaxpr: JaxprView) -> Hashable:
    """Returns a key that is equal for jaxprs with equal results, if not equal derivatives."""
    numbers: dict[Atom, int] = {}

    def get_atom_keys(atoms: Any) -> Hashable:
        return tuple(
            (
                a.aval,
                make_hashable(np.asarray(a.val))
                if is_literal(a)
                else numbers.setdefault(a, len(numbers)),
            )
            for a in atoms
        )

    def get_equation_key(equation: Equation) -> Hashable:
        # A rule or a policy is a new Python object in each trace.
        params = (
            ()
            if equation.primitive_name in ("custom_rule", "checkpoint")
            else equation._params.values()
        )
        plain = tuple(make_hashable(value) for value in params if not list_jaxprs(value))
        inner = tuple(map(compute_fingerprint, equation.subjaxprs))
        return (
            equation.primitive_name,
            equation.scope,
            plain,
            inner,
            get_atom_keys(equation.invars),
            get_atom_keys(equation.outvars),
        )

    constants = get_atom_keys(jaxpr.constants), *map(make_hashable, jaxpr.constants.values())
    return (
        constants,
        get_atom_keys(jaxpr.invars),
        *map(get_equation_key, jaxpr.equations),
        get_atom_keys(jaxpr.outvars),
    )
