"""The origin and the role of each axis of a value."""

import enum
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._jaxpr.ir import estimate_size
from . import sub_axes
from .graph import GraphValue, Node
from .sub_axes import Axes, Origin, Role, SubAxes, SubAxis


class Source(enum.IntEnum):
    """The kind of input that a value depends on. A value with several takes the maximum."""

    NOTHING = enum.auto()
    # A constant, or an argument where it is not known which are the parameters.
    UNKNOWN = enum.auto()
    WEIGHTS = enum.auto()
    DATA = enum.auto()


class Experts(NamedTuple):
    """A stack of weight matrices, of which each sample is multiplied by only one.

    Attributes:
        stack: The weights.
        total: How many experts there are.
        choice: Each sample's expert or, if `is_sizes`, how many rows in turn go to each.
        samples: The sub-axes of the samples that choose.
        column: Which entry of `choice`'s last axis is the expert, if it has such an axis.
    """

    stack: GraphValue
    total: int
    choice: GraphValue
    samples: SubAxes
    column: int | None = None
    is_sizes: bool = False


class Layer(NamedTuple):
    """The node that produced a value's units, its weight, and its distance in equations."""

    node: Node
    weight: GraphValue
    distance: int = 0
    # Beyond a loop or a product of activations, a site is not named after it.
    is_adjacent: bool = True


@dataclass(frozen=True)
class AxisState:
    """The origin and the role of each axis of one value.

    Attributes:
        outer: The sub-axes that a scan runs over, or that a mesh axis splits, by that scan or axis.
        experts: What chose the weights that made its units.
        chosen: What chose it, if it is itself a look-up of weight matrices.
        untracked_op: The primitive through which its units could not be tracked.
    """

    axes: Axes
    source: Source = Source.NOTHING
    outer: Mapping[Any, SubAxes] = field(default_factory=dict)
    layer: Layer | None = None
    experts: Experts | None = None
    chosen: Experts | None = None
    untracked_op: str | None = None

    @classmethod
    def from_input(cls, value: GraphValue) -> "AxisState":
        source = Source.UNKNOWN if value.is_input else Source.NOTHING
        if value.from_weights or value.from_data:
            source = Source.WEIGHTS if value.from_weights else Source.DATA
        axes = (sub_axes.make_axis(n, Origin(value, a)) for a, n in enumerate(value.shape))
        return cls(tuple(axes), source)

    def get_sub_axes(self, role: Role | None = None) -> list[SubAxis]:
        return [f for axis in self.axes for f in axis if role is None or f.role == role]

    @property
    def extent(self) -> int:
        """Its number of elements, leaving out those that are only broadcast."""
        return math.prod(estimate_size(f.size) for f in self.get_sub_axes() if f.origin)

    def get_unit_axes(self) -> set[int]:
        """Returns the axes that hold units or candidates for units."""
        return {a for a, axis in enumerate(self.axes) if any(f.role != Role.SAMPLE for f in axis)}

    def with_roles(self, get_role: Callable[[int | None, SubAxis], Role]) -> "AxisState":
        """Gives each sub-axis the role `role_of(axis, sub-axis)`. Outer ones have no axis."""

        def assign_roles(axis: int | None, each: SubAxes) -> SubAxes:
            return tuple(f._replace(role=get_role(axis, f)) for f in each)

        axes = tuple(map(assign_roles, range(len(self.axes)), self.axes))
        return replace(
            self, axes=axes, outer={k: assign_roles(None, x) for k, x in self.outer.items()}
        )

    def with_units_on(self, axes: Any) -> "AxisState":
        """Returns a copy with the given axes as units and the other axes as samples."""

        def get_role(axis: int | None, sub_axis: SubAxis) -> Role:
            return sub_axis.role if axis is None else Role.UNIT if axis in axes else Role.SAMPLE

        return replace(self, untracked_op=None).with_roles(get_role)

    def mark_not_adjacent(self) -> "AxisState":
        return replace(self, layer=self.layer and self.layer._replace(is_adjacent=False))
