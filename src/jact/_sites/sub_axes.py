"""An axis as a product of sub-axes, each of which records the axis that it originates from.

Flattening (batch, height, channel) gives one axis of three sub-axes, and only the last is units.
"""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._jaxpr.axis_maps import AxisMap
from .graph import GraphValue


class Role(enum.IntEnum):
    SAMPLE = enum.auto()
    # Which of several candidates holds the units is not known yet.
    CANDIDATE = enum.auto()
    UNIT = enum.auto()


class Alignment(enum.IntEnum):
    """How well a sub-axis's positions still match those of its origin."""

    EXACT = enum.auto()
    RESIZED = enum.auto()
    PERMUTED = enum.auto()


class Origin(NamedTuple):
    value: GraphValue
    axis: int


class SubAxis(NamedTuple):
    """Position i of it adds `start + step * i` to the position along its origin."""

    size: int
    origin: Origin | None = None
    role: Role = Role.SAMPLE
    start: int = 0
    step: int = 1
    order: Alignment = Alignment.EXACT


# Ordered from major to minor. An axis of size 1 has none.
type SubAxes = tuple[SubAxis, ...]
type Axes = tuple[SubAxes, ...]


def make_axis(size: int, origin: Origin | None = None, role: Role = Role.SAMPLE) -> SubAxes:
    return (SubAxis(size, origin, role),) if size != 1 else ()


def get_size(parts: Iterable[SubAxis]) -> int:
    return math.prod(sub_axis.size for sub_axis in parts)


def mark_as_samples(parts: SubAxes) -> SubAxes:
    return tuple(sub_axis._replace(role=Role.SAMPLE) for sub_axis in parts)


def is_anonymous(parts: SubAxes) -> bool:
    """Whether an axis comes from no input, as one that is only broadcast does."""
    return all(sub_axis.origin is None and sub_axis.role == Role.SAMPLE for sub_axis in parts)


def collapse(parts: SubAxes, size: int, order: Alignment) -> SubAxes:
    """Returns the sub-axes of an axis whose indices can no longer be traced exactly."""
    if size == get_size(parts):
        return tuple(sub_axis._replace(order=max(order, sub_axis.order)) for sub_axis in parts)
    if not parts or size == 1:
        return make_axis(size)
    return (_merge_parts(parts, size, order if len(parts) == 1 else Alignment.PERMUTED),)


def _merge_parts(parts: SubAxes, size: int, order: Alignment) -> SubAxis:
    dominant = max(parts, key=lambda sub_axis: (sub_axis.role, sub_axis.origin is not None))
    return SubAxis(size, dominant.origin, dominant.role, order=max(order, dominant.order))


def split(parts: SubAxes, size: int) -> tuple[SubAxes, SubAxes] | None:
    """Splits off the major sub-axes whose sizes multiply to the given size, or returns None."""
    taken: list[SubAxis] = []
    for k, sub_axis in enumerate(parts):
        if size == 1:
            return tuple(taken), parts[k:]
        if not size or not sub_axis.size or (size % sub_axis.size and sub_axis.size % size):
            return None
        if size != sub_axis.size and not sub_axis.size % size:
            rest = sub_axis.size // size
            slow = sub_axis._replace(size=size, start=0, step=sub_axis.step * rest)
            return (*taken, slow), (sub_axis._replace(size=rest), *parts[k + 1 :])
        taken.append(sub_axis)
        size //= sub_axis.size
    return tuple(taken), ()


def split_or_collapse(parts: SubAxes, size: int) -> tuple[SubAxes, SubAxes]:
    if halves := split(parts, size):
        return halves
    rest = get_size(parts) // (size or 1)
    return collapse(parts, size, Alignment.PERMUTED), collapse(parts, rest, Alignment.PERMUTED)


def reshape(axes: Axes, shape: Sequence[int]) -> Axes:
    remaining, result = sum(axes, ()), []
    for k, size in enumerate(shape):
        if split(remaining, size) is None:
            # Only the sub-axes up to the next common boundary are mixed.
            spans = (math.prod(shape[k:stop]) for stop in range(k + 1, len(shape) + 1))
            mixed, rest = next(
                filter(None, (split(remaining, span) for span in spans)), (remaining, ())
            )
            remaining = (_merge_parts(mixed, get_size(mixed), Alignment.PERMUTED), *rest)
        taken, remaining = split(remaining, size) or (make_axis(size), remaining)
        result.append(taken)
    return tuple(result)


def apply_axis_map(parts: SubAxes, axis_map: AxisMap, size: int) -> SubAxes:
    """The sub-axes of the axis that `axis_map` leads to, which has this size."""
    if not parts:
        return make_axis(size)
    if axis_map.kind == "slice":
        inner = get_size(parts[1:])
        if axis_map.step == -1:
            return tuple(
                _slice_sub_axis(sub_axis, sub_axis.size - 1, -1, sub_axis.size)
                for sub_axis in parts
            )
        if inner == 1 or (axis_map.step == 1 and not axis_map.start % inner and not size % inner):
            first = _slice_sub_axis(parts[0], axis_map.start // inner, axis_map.step, size // inner)
            return (first, *parts[1:]) if first.size != 1 else parts[1:]
    if axis_map.kind in ("identity", "window") and size == get_size(parts):
        return parts
    return collapse(
        parts, size, Alignment.PERMUTED if axis_map.kind == "permute" else Alignment.RESIZED
    )


def _slice_sub_axis(sub_axis: SubAxis, start: int, step: int, size: int) -> SubAxis:
    return sub_axis._replace(
        size=size, start=sub_axis.start + sub_axis.step * start, step=sub_axis.step * step
    )
