"""Reusing the jaxpr of a retraced control-flow equation, so that JAX compiles it only once.

JAX keys its compilation caches on the identity of a jaxpr. Without this cache, each eager call
of a swapped function would compile every `jit` and `scan` that contains an activation again.
"""

import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from jax.core import Tracer

from .fingerprints import make_hashable
from .ir import Equation, is_literal, list_jaxprs

_MAX_VARIANT_COUNT = 8
# An entry lives only as long as the original jaxpr that it was derived from.
_VARIANTS: weakref.WeakKeyDictionary[Any, OrderedDict[Hashable, Any]] = weakref.WeakKeyDictionary()


class RetraceCache:
    """The retraced variants of one equation, or of any equation with the same parameters."""

    def __init__(self, equation: Equation) -> None:
        values = list(equation._params.values())
        original, *others = list_jaxprs(values)
        params = (make_hashable(value) for value in values if not list_jaxprs(value))
        types = (v.aval for v in equation.invars)
        self._prefix = equation.primitive_name, equation._eqn.ctx, *others, *params, *types
        self._variants = _VARIANTS.setdefault(original, OrderedDict())

    def get(self, key: Hashable) -> Any:
        return self._variants.get((self._prefix, key))

    def intern(self, key: Hashable, jaxpr: Any) -> Any:
        """Returns the jaxpr that is stored under `key`, after storing `jaxpr` if there is none."""
        if any(isinstance(constant, Tracer) for constant in jaxpr.consts):
            return jaxpr
        jaxpr = self._variants.setdefault((self._prefix, key), jaxpr)
        if len(self._variants) > _MAX_VARIANT_COUNT:
            self._variants.popitem(last=False)
        return jaxpr


def compute_exact_key(jaxpr: Any) -> Hashable:
    """Returns a key that is equal only for jaxprs with equal values and equal derivatives.

    Subjaxprs and custom rules are compared by identity.
    """
    indices: dict[Any, int] = {}

    def get_atom_keys(atoms: Any) -> Hashable:
        return tuple(
            (a.aval, make_hashable(a.val) if is_literal(a) else indices.setdefault(a, len(indices)))
            for a in atoms
        )

    def get_equation_key(eqn: Any) -> Hashable:
        params = tuple(map(make_hashable, eqn.params.values()))
        return eqn.primitive, eqn.ctx, params, get_atom_keys([*eqn.invars, *eqn.outvars])

    inputs, constants = get_atom_keys(jaxpr.all_invars), tuple(map(make_hashable, jaxpr.consts))
    return inputs, constants, *map(get_equation_key, jaxpr.eqns), get_atom_keys(jaxpr.outvars)
