"""Finite differences in float64, and the error that rounding may cause."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .evaluation import Coordinate, Evaluator
from .samples import Samples

# Maps the results of `Evaluator.evaluate` to one number for each sample.
type Quantity = Callable[[np.ndarray], np.ndarray]

EPS = float(np.finfo(np.float64).eps)
_STEP = 2.0**-20
# From the first |x| a step may span a period. From the second, differences are not used.
_PERIODIC_LIMIT, _DIFFERENCE_LIMIT = 1024, 2**31


class Difference(NamedTuple):
    """A derivative from finite differences.

    Attributes:
        estimate: NaN where the two sides disagree, as at a kink.
        uncertainty: A bound on the estimate's error.
        left: The estimate from the left.
        right: The estimate from the right.
    """

    estimate: np.ndarray
    uncertainty: np.ndarray
    left: np.ndarray
    right: np.ndarray


def compute_difference(
    evaluator: Evaluator,
    samples: Samples,
    coordinate: Coordinate,
    quantity: Quantity,
    centre: np.ndarray,
    tolerances: tuple[float, float],
) -> Difference:
    """Differentiates a `quantity` of the evaluator's results, which are `centre` at `samples`."""
    rtol, atol = tolerances
    step = _choose_step(evaluator, samples, coordinate)
    near = {
        k: quantity(evaluator.evaluate(samples, (coordinate, k * step)) if k else centre)
        for k in (-2, -1, 0, 1, 2)
    }
    left = (3 * near[0] - 4 * near[-1] + near[-2]) / (2 * step)
    right = (-3 * near[0] + 4 * near[1] - near[2]) / (2 * step)
    if isinstance(coordinate.argument, str):
        # A parameter on the boundary of its domain has only one side. That cannot detect a kink
        # within the step, as at a small x with a threshold of 0.
        is_usable = samples.magnitude > 0.01
        left = np.where(np.isnan(left) & is_usable, right, left)
        right = np.where(np.isnan(right) & is_usable, left, right)
    estimate = (left + right) / 2
    noise = EPS * (64 * abs(near[0]) + 8 * samples.magnitude * samples.scale) / step
    is_smooth = abs(left - right) <= atol * samples.scale + rtol * abs(left) + noise
    # With only one side, the first-order difference replaces the central one.
    forward, backward = (near[1] - near[0]) / step, (near[0] - near[-1]) / step
    central = np.where(
        np.isnan(forward + backward), np.fmax(forward, backward), (forward + backward) / 2
    )
    truncation = abs(estimate - central)
    return Difference(np.where(is_smooth, estimate, np.nan), noise + truncation, left, right)


def estimate_aliasing(
    evaluator: Evaluator, samples: Samples, column: int, centre: np.ndarray
) -> np.ndarray:
    """Returns the error of a difference whose step may span a period, or is lost in rounding."""
    if evaluator.subject.kind == "row":
        return np.where(samples.magnitude < _DIFFERENCE_LIMIT, 0, np.inf)
    coordinate, size = evaluator.coordinates[column - 1], abs(samples.sweep)
    change = _estimate_change(evaluator, samples, coordinate, centre, _STEP)[:, column]
    if isinstance(coordinate.argument, str) and evaluator.get_size(samples, coordinate) == 0:
        change = np.inf  # The step is absolute there, so a relative change says nothing of it.
    return np.where(size < _PERIODIC_LIMIT, 0, np.where(size < _DIFFERENCE_LIMIT, change, np.inf))


def estimate_input_error(
    evaluator: Evaluator, samples: Samples, centre: np.ndarray, relative_error: float
) -> np.ndarray:
    """Returns the first-order effect of a relative error in every input and parameter."""
    return np.sum(
        [
            _estimate_change(evaluator, samples, coordinate, centre, relative_error)
            for coordinate in evaluator.list_all_coordinates()
        ],
        axis=0,
    )


def estimate_rounding_error(evaluator: Evaluator, samples: Samples, exact: np.ndarray) -> Any:
    """Returns the error that a correct function may have in the samples' dtype.

    That is the effect of rounding an input, or an intermediate term as large as 1.
    """
    relative_error, wide = 8 * float(jnp.finfo(samples.dtype).eps), samples.widen()
    terms, value = np.ones_like(exact), np.nan_to_num(abs(exact[:, :1]))
    if evaluator.subject.kind == "row":
        terms[:, 1:] += value
    else:
        terms[:, 0] = np.minimum(wide.magnitude, 1)
    if evaluator.parameters:
        # The chain rule multiplies a term's error by x, or divides it by the parameter.
        sizes = np.array([evaluator.get_size(wide, c) or 1 for c in evaluator.coordinates])
        terms[:, 1:] = (1 + wide.magnitude[:, None] + value) / np.minimum(sizes, 1)
    absolute = relative_error * terms * np.reshape(wide.scale, (-1, 1))
    for coordinate in evaluator.list_all_coordinates():
        # A step of the error's own size also covers a kink or a jump within it.
        step = relative_error * evaluator.get_size(wide, coordinate)
        moved = [evaluator.evaluate(wide, (coordinate, sign * step)) for sign in (-1, 1)]
        absolute += np.nan_to_num(np.fmax(*(abs(results - exact) for results in moved)))
    return absolute + estimate_input_error(evaluator, wide, exact, relative_error)


def compute_envelope(sweep: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns |y|, or at a large input its maximum over five binades, which has no zeros."""
    size = np.where(np.isfinite(y), abs(y), 0)
    bins = np.frexp(sweep)[1].clip(0) + 2048 * (sweep < 0)
    maxima = np.zeros(4096)
    np.maximum.at(maxima, bins, size)
    envelope = np.max([maxima[bins - k] for k in range(5)], 0)
    return np.where(abs(sweep) < _PERIODIC_LIMIT, size, envelope)


def _choose_step(evaluator: Evaluator, samples: Samples, coordinate: Coordinate) -> Any:
    size = evaluator.get_size(samples, coordinate)
    if isinstance(coordinate.argument, str):
        return _STEP * (size if 0 < size < np.inf else 1)
    if evaluator.subject.kind == "row":
        # A row's function varies on a scale of 1 at any offset.
        return _STEP
    return _STEP * np.maximum(size, 1)


def _estimate_change(
    evaluator: Evaluator,
    samples: Samples,
    coordinate: Coordinate,
    centre: np.ndarray,
    relative_error: float,
) -> np.ndarray:
    """Extrapolates linearly from a step of a few ULP, which is shorter than any period."""
    step = 16 * EPS * evaluator.get_size(samples, coordinate)
    # Both points are on one side, so a kink or a wrong result at the sample itself adds nothing.
    near, far = (evaluator.evaluate(samples, (coordinate, k * step)) for k in (1, 2))
    changes = abs(far - near)
    # A change of a few ULP is the rounding of the result itself.
    changes = np.where(changes > 4 * EPS * abs(centre), changes, 0)
    envelopes = [compute_envelope(samples.sweep, column) for column in changes.T]
    return np.stack(envelopes, 1) * (relative_error / (16 * EPS))
