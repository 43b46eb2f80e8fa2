"""Calls the user's NumPy references on samples."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .samples import MASK_VALUE, Samples, to_float64
from .subject import Subject

type ReferenceFunction = Callable[..., Any]

# The relative error of a textbook formula that takes the logarithm of a subnormal number.
_UNDERFLOW_ERROR = 2e-3


def evaluate_reference(
    name: str, reference: ReferenceFunction, subject: Subject, samples: Samples, column_count: int
) -> tuple[np.ndarray, Any]:
    """Returns the expected results, which are NaN where unknown, and their absolute error.

    Args:
        name: The argument of `check_activation`, for errors.
        reference: A function of the inputs.
        subject: The function that it describes.
        samples: Float64 samples.
        column_count: The number of results for each sample: 1, or one for each coordinate.
    """
    if subject.kind == "row":
        return _evaluate_on_rows(name, reference, subject, samples, column_count)
    shape = (len(samples.index), *subject.input_shape[1:])
    inputs = [x.reshape(-1, *[1] * (len(shape) - 1)) + np.zeros(shape) for x in samples.inputs]
    results = reference(*inputs)
    if column_count == 1:
        results = [results]
    elif not isinstance(results, tuple | list) or len(results) != column_count:
        raise TypeError(
            f"check_activation: for a gated unit, {name} must return a pair, got "
            f"{type(results).__name__}. Return the gradients in the gate and in the value."
        )
    flat = [np.broadcast_to(to_float64(y), shape).reshape(shape[0], -1) for y in results]
    return np.stack([y[np.arange(shape[0]), samples.index] for y in flat], 1), 0.0


def _evaluate_on_rows(
    name: str, reference: ReferenceFunction, subject: Subject, samples: Samples, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    expected = np.full((len(samples.index), column_count), np.nan)
    errors = np.zeros_like(expected)
    if samples.mask is not None:
        return expected, errors  # A reference takes no mask.
    rows, inverse = np.unique(samples.inputs[0], axis=0, return_inverse=True)
    for position, row in enumerate(rows):
        events: list[str] = []
        with np.errstate(over="call", under="call", call=lambda event, _: events.append(event)):  # noqa: B023
            result = to_float64(reference(np.where(abs(row) < MASK_VALUE, row, row * np.inf)))
        if result.size != subject.output_size * column_count:
            raise ValueError(
                f"check_activation: {name} must return {subject.output_size * column_count} "
                f"numbers for a row of shape {row.shape}, got shape {result.shape}."
            )
        if "overflow" not in events:
            selection = inverse.ravel() == position
            expected[selection] = result.reshape(-1, column_count)[samples.index[selection]]
            errors[selection] = abs(expected[selection]) * _UNDERFLOW_ERROR * bool(events)
    return expected, np.nan_to_num(errors)
