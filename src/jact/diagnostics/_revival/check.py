"""Comparing a model's outputs before and after revival."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jaxpr.interpreter import JaxprInterpreter, Result
from .._analysis import ModelAnalysis
from .penalties import find_penalty_sums

# The maximum change of an output, relative to its maximum, if the units were not exactly 0.
OUTPUT_TOLERANCE = 1e-3
# If they were, it is this multiple of the machine epsilon of the output's dtype.
_EPSILON_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class _ZeroingInterpreter(JaxprInterpreter[None]):
    def visit(self, equation: Any, operands: list[Any]) -> Result:
        return [jnp.zeros_like(x) for x in equation.bind(operands)], {}


def evaluate_outputs(
    analysis: ModelAnalysis, operands: Sequence[Any]
) -> tuple[list[Any], list[Array | None]]:
    """Returns the outputs, with 0 for each weight penalty, and a mask of the samples in each."""
    mask, masks = analysis.evaluate_mask(operands), []
    for placement, output in zip(analysis.sites.outputs, analysis.graph.outputs, strict=True):
        masks.append(
            None if mask is None else placement and placement.apply(mask, output.shape, {})
        )
    interpreter = _ZeroingInterpreter(targets=dict.fromkeys(find_penalty_sums(analysis.graph)))
    return interpreter.run(analysis.jaxpr, analysis.get_main_operands(operands))[0], masks


def compute_output_error(
    before: Sequence[Any],
    after: Sequence[Any],
    masks: Sequence[Array | None],
    skipped: Collection[int],
    *,
    is_exact: bool,
) -> float | None:
    """Returns the maximum relative change of an output, or None if all are within tolerance."""
    errors = []
    for k, (old, new, mask) in enumerate(zip(before, after, masks, strict=True)):
        if k in skipped or jnp.issubdtype(jnp.result_type(old), jax.dtypes.prng_key):
            continue
        is_inexact = jnp.issubdtype(jnp.result_type(old), jnp.inexact)
        rounding = _EPSILON_COUNT * float(jnp.finfo(jnp.result_type(old)).eps) if is_inexact else 0
        error = float(_compute_relative_error(old, new, True if mask is None else mask))
        if not error <= (rounding if is_exact else max(rounding, OUTPUT_TOLERANCE)):
            errors.append(error)
    return max(errors, default=None)


@jax.jit
def _compute_relative_error(old: Array, new: Array, mask: Array) -> Array:
    old, new = (x.astype(jnp.promote_types(x.dtype, np.float32)) for x in (old, new))
    differs = mask & (old != new) & ~(jnp.isnan(old) & jnp.isnan(new))
    difference = jnp.nan_to_num(abs(new - old), nan=np.inf, posinf=np.inf)
    change = jnp.where(differs, difference, 0).max(initial=0)
    maximum = jnp.where(mask & jnp.isfinite(old), abs(old), 0).max(initial=0)
    return jnp.where(change > 0, change / maximum, 0)
