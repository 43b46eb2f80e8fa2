"""Properties of a function's main curve, computed by sampling it in float64.

For a function with several inputs or outputs, the curve is one slice of it, and only the smoothness
and sometimes the range carry over to the function.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jact._core.registry import ACTIVATIONS
from tests.reference.cases import BY_ID

from . import views
from .markup import format_number

_STEP = 1 / 1024
_GRID = np.arange(-16, 16 + _STEP, _STEP)
_LIMIT_OFFSET = 1e-12
# Replaces infinity in a row of logits, because a +inf logit makes the row NaN.
_LARGE_LOGIT = 1e30


class Kink(NamedTuple):
    at: float
    value: float
    left_derivative: float
    right_derivative: float
    gradient: float


def curve_covers_range(name: str) -> bool:
    """Returns True if the main curve takes every value that the function can."""
    return ACTIVATIONS[name].kind in ("elementwise", "simplex", "loss")


@dataclass(frozen=True)
class Facts:
    range: str
    # At the two ends of the domain. NaN where no limit exists.
    limits: tuple[float, float]
    derivative_limits: tuple[float, float]
    monotonic: bool
    # (x, value) at the global minimum, if the curve is not monotonic and attains one.
    minimum: tuple[float, float] | None
    # The mean output for a standard normal input. NaN if the domain is restricted.
    mean: float
    # The highest order of derivative that is continuous, capped at 2. -1 if the value jumps.
    continuity: int
    kinks: list[Kink]

    @property
    def zero_centred(self) -> bool:
        return abs(self.mean) < 1e-3

    @property
    def saturates(self) -> str:
        left, right = (derivative == 0 for derivative in self.derivative_limits)
        return ("Neither side", "Right", "Left", "Both sides")[2 * left + right]

    @property
    def smoothness(self) -> str:
        return ("Jumps", "C⁰", "C¹", "Smooth")[self.continuity + 1]


@np.errstate(invalid="ignore", over="ignore")
def compute_facts(name: str) -> Facts:
    kink_positions = np.array(views.get_kink_positions(name), float)
    extreme = _LARGE_LOGIT if ACTIVATIONS[name].kind in ("simplex", "loss") else np.inf
    probes = [
        _GRID,
        np.clip(BY_ID[name].domain, -extreme, extreme),
        kink_positions - _LIMIT_OFFSET,
        kink_positions,
        kink_positions + _LIMIT_OFFSET,
    ]
    split_indices = np.cumsum([len(probe) for probe in probes[:-1]])
    values, derivatives = views.make_curve(name).sample(np.concatenate(probes))
    value, limits, _, kink_values, _ = np.split(values, split_indices)
    derivative, derivative_limits, left, gradients, right = np.split(derivatives, split_indices)
    limits = np.where(abs(limits) > _LARGE_LOGIT / 10, limits * np.inf, limits)

    is_finite = np.isfinite(value)
    orders = (value[is_finite], derivative[is_finite], np.diff(derivative[is_finite]) / _STEP)
    continuity = next((order - 1 for order, y in enumerate(orders) if _has_jump(y)), 2)
    differences = np.diff(value[is_finite])
    monotonic = bool((differences >= -1e-12).all() or (differences <= 1e-12).all())
    minimum_index = np.nanargmin(value)
    has_minimum = not monotonic and (value[minimum_index] < limits - 1e-9).all()
    density = np.exp(-(_GRID**2) / 2)
    kinks = np.round([kink_positions, kink_values, left, right, gradients], 9).T
    return Facts(
        range=_format_range(value, derivative, limits, continuity),
        limits=tuple(limits.round(9)),
        derivative_limits=tuple(derivative_limits.round(9)),
        monotonic=monotonic,
        minimum=(_GRID[minimum_index], value[minimum_index]) if has_minimum else None,
        mean=float(value @ density / density.sum()),
        continuity=continuity,
        kinks=[Kink(*kink) for kink in kinks],
    )


def compute_jax_nn_limits(name: str) -> list[tuple[float, float] | None]:
    """Returns `jax.nn`'s (value, gradient) at each end of the domain, if it has the function."""
    case = BY_ID[name]
    if case.peer is None:
        return [None, None]
    results = jax.jit(jax.vmap(jax.value_and_grad(case.peer)))(np.float32(case.domain))
    return list(zip(*np.asarray(results).tolist(), strict=True))


def _has_jump(y: np.ndarray) -> bool:
    """Returns True if a difference of neighbours is far larger than those 3 samples away."""
    differences = abs(np.diff(y))
    return bool(
        (differences[3:-3] > 20 * np.maximum(differences[:-6], differences[6:]) + 1e-3).any()
    )


def _format_range(
    value: np.ndarray, derivative: np.ndarray, limits: np.ndarray, continuity: int
) -> str:
    samples = np.concatenate([value, limits])
    if len(values := np.unique(samples[~np.isnan(samples)])) == 2:
        return f"{{{format_number(values[0])}, {format_number(values[1])}}}"
    bounds = values[0], values[-1]
    low, high = (
        np.isfinite(b) and (b not in limits or _attains_limit(b, value, derivative)) for b in bounds
    )
    ends = ", ".join(format_number(round(bound, 6)) for bound in bounds)
    return f"{'(['[bool(low)]}{ends}{')]'[bool(high)]}" + (" with a gap" if continuity < 0 else "")


def _attains_limit(limit: float, value: np.ndarray, derivative: np.ndarray) -> bool:
    """Returns True if a constant piece equals `limit`. A tail that underflows does not count."""
    flat = (value == limit) & (derivative == 0)
    edges = np.flatnonzero(flat[:-1] != flat[1:])
    return bool((abs(derivative[edges] + derivative[edges + 1]) > 1e-30).any())
