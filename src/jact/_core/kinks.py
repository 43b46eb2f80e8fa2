"""Kinks of a piecewise function, and the assignment of elements to its pieces.

A kink whose gradient is neither one-sided derivative is treated as a piece of zero width.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _modes
from .._numerics.piecewise import Numeric, where
from .checks import KinkGrad


class Kink(NamedTuple):
    """A boundary between two pieces. `default` is the gradient there if `kink_grad` is None."""

    position: Numeric
    default: KinkGrad = "left"
    # False if the one-sided derivatives are equal, in which case `kink_grad` has no effect.
    is_sharp: bool = True


def make_smooth_kink(position: Numeric, side: KinkGrad = "left") -> Kink:
    """Returns a boundary between two pieces whose derivatives are equal at `position`."""
    return Kink(position, side, is_sharp=False)


def insert_kink_derivatives(derivatives: Sequence[Numeric], kinks: Sequence[Kink]) -> list[Numeric]:
    """Returns the pieces' `derivatives`, with an entry added for each zero-width piece."""
    merged = [derivatives[0]]
    for kink, left, right in zip(kinks, derivatives, derivatives[1:], strict=False):
        if kink.default not in ("left", "right"):
            merged.append((left + right) / 2 if kink.default == "mean" else kink.default)
        merged.append(right)
    return merged


def is_flat(derivative: Numeric) -> bool:
    return isinstance(derivative, int | float) and derivative == 0


def compare_to_boundaries(x: Array, kinks: Sequence[Kink], nan_piece: int = 0) -> list[Array]:
    """Returns a mask for each boundary between pieces: True where x is to the right of it.

    NaN is assigned to the piece with index `nan_piece`.
    """
    is_past = [
        compare(x, kink.position)
        for kink in kinks
        for side, compare in (("left", jnp.greater_equal), ("right", jnp.greater))
        if kink.default != side
    ]
    return [mask | (x != x) if k < nan_piece else mask for k, mask in enumerate(is_past)]


def compute_piece_index(x: Array, kinks: Sequence[Kink]) -> Array:
    """Returns the index of each element's piece, as bool for two pieces and otherwise uint8."""
    is_past = compare_to_boundaries(x, kinks)
    if len(is_past) == 1:
        return is_past[0]
    dtype = np.int32 if _modes.in_pallas() else np.uint8  # Mosaic GPU cannot compare bytes.
    return select_by_piece([dtype(k) for k in range(len(is_past) + 1)], is_past)


def decode_piece_index(index: Array, piece_count: int) -> list[Array]:
    """Converts the result of `compute_piece_index` to the masks of `compare_to_boundaries`."""
    return [index] if index.dtype == bool else [index > k for k in range(piece_count - 1)]


def zero_on_pieces(is_zeroed: Sequence[bool], is_past: Sequence[Array], term: Numeric) -> Numeric:
    """Returns `term` with 0 on the pieces that `is_zeroed` marks. One must be unmarked."""
    boundaries = zip(is_zeroed, is_zeroed[1:], is_past, strict=False)
    transitions = [mask for left, right, mask in boundaries if left != right]
    if not transitions:
        return term
    differs_from_first = functools.reduce(operator.xor, transitions)
    return (
        where(differs_from_first, term, 0.0)
        if is_zeroed[0]
        else where(differs_from_first, 0.0, term)
    )


def select_by_piece(choices: Sequence[Numeric], is_past: Sequence[Array]) -> Numeric:
    """Returns `choices[k]` for each element of piece k."""
    choices = [float(c) if type(c) is int else c for c in choices]
    selected = choices[0]
    for choice, mask in zip(choices[1:], is_past, strict=True):
        selected = where(mask, choice, selected)
    return selected
