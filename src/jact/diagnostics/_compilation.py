"""Compiling each distinct program once, however many Python functions trace to it."""

import collections
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax

from .._jaxpr import control_flow
from .._jaxpr.fingerprints import compute_fingerprint
from .._jaxpr.ir import eval_jaxpr, wrap_jaxpr

_MAX_CACHE_SIZE = 32
_CACHE: collections.OrderedDict[Hashable, Callable[..., list[Any]]] = collections.OrderedDict()


def compile_function[Output](
    function: Callable[[Sequence[Any]], Output], operands: Sequence[Any]
) -> Callable[[Sequence[Any]], Output]:
    """Returns `function`, compiled for the types of `operands`.

    The cache key is the final jaxpr. Custom derivative rules have been applied by then, and
    closed-over arrays are operands, so equal keys always mean equal results.
    """
    with control_flow.disable_scan3():
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(operands)
    jaxpr, structure = wrap_jaxpr(closed), jax.tree.structure(shapes)
    constants = list(jaxpr.constants.values())
    jaxpr = replace(jaxpr, invars=[*jaxpr.constants, *jaxpr.invars], constants={})
    key = compute_fingerprint(jaxpr)
    compiled = _CACHE[key] = _CACHE.pop(key, None) or jax.jit(lambda xs: eval_jaxpr(jaxpr, xs))
    if len(_CACHE) > _MAX_CACHE_SIZE:
        _CACHE.popitem(last=False)
    return lambda operands: structure.unflatten(compiled([*constants, *operands]))
