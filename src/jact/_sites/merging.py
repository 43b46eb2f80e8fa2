"""The axis state of a value that is made from several, whose axes are aligned."""

from collections.abc import Sequence
from dataclasses import replace

from .._jaxpr import primitives
from . import sub_axes
from .axis_state import AxisState, Layer, Source
from .graph import Node
from .sub_axes import Alignment, Origin, Role, SubAxes


class AxisUnionFind:
    """Which axes of the data a function aligns with each other, such as tokens and labels."""

    def __init__(self) -> None:
        self._parents: dict[Origin, Origin] = {}

    def find(self, origin: Origin) -> Origin:
        """Returns the representative of the origins that are aligned with `origin`."""
        while origin in self._parents:
            origin = self._parents[origin]
        return origin

    def union(self, lhs: SubAxes, rhs: SubAxes) -> None:
        if [(f.size, f.step) for f in lhs] != [(f.size, f.step) for f in rhs]:
            return
        for a, b in zip(lhs, rhs, strict=True):
            is_plain = a.role == b.role == Role.SAMPLE and a.order == b.order == Alignment.EXACT
            if is_plain and a.origin and b.origin:
                first, second = self.find(a.origin), self.find(b.origin)
                if first != second:
                    self._parents[second] = first


def merge_states(node: Node, parts: Sequence[AxisState], union_find: AxisUnionFind) -> AxisState:
    """The units are those of the main operand. The samples may come from any."""
    main = min(parts, key=_get_precedence)
    others = [part for part in parts if part is not main]
    for other in others:
        main = _infer_units_from_bias(main, other, node)
    axes, outer = list(main.axes), dict(main.outer)
    for other in others:
        for a, rhs in enumerate(other.axes):
            union_find.union(axes[a], rhs)
            if sub_axes.is_anonymous(axes[a]) and not sub_axes.is_anonymous(rhs):
                axes[a] = sub_axes.mark_as_samples(rhs)
        for key, rhs in other.outer.items():
            union_find.union(outer.setdefault(key, sub_axes.mark_as_samples(rhs)), rhs)
    # A scalar, such as a temperature, does not turn weights into data.
    source = max(part.source for part in [p for p in parts if p.extent > 1] or parts)
    experts = next((part.experts for part in (main, *others) if part.experts), None)
    return replace(main, axes=tuple(axes), outer=outer, source=source, experts=experts)


def concatenate_states(
    node: Node, parts: Sequence[AxisState], union_find: AxisUnionFind
) -> AxisState:
    joined_state, (value,) = merge_states(node, parts, union_find), node.outs
    axis = next(r.target or 0 for r in node.get_axis_maps(0, 0) or () if r.kind == "embed")
    role = max((f.role for part in parts for f in part.axes[axis]), default=Role.SAMPLE)
    if role == Role.SAMPLE and joined_state.source != Source.WEIGHTS:
        return joined_state
    # Its own origin lets a later slice be traced to the operand that it came from.
    joined = sub_axes.make_axis(value.shape[axis], Origin(value, axis), role)
    return replace(
        joined_state, axes=(*joined_state.axes[:axis], joined, *joined_state.axes[axis + 1 :])
    )


def _get_precedence(part: AxisState) -> tuple:
    """Sorts first the main operand: the largest that has units, from the nearest layer."""
    nearness = (not part.layer.is_adjacent, part.layer.distance) if part.layer else ()
    has_units = part.layer is not None or part.untracked_op is not None
    return not has_units, part.untracked_op is not None, -part.extent, nearness, -part.source


def _infer_units_from_bias(main: AxisState, other: AxisState, node: Node) -> AxisState:
    """Takes the units from a broadcast parameter, if they are not yet determined."""
    spanned = {a for a, axis in enumerate(other.axes) if not sub_axes.is_anonymous(axis)}
    if other.layer or not spanned or other.extent >= main.extent:
        return main
    is_open = main.get_sub_axes(Role.CANDIDATE) and spanned < main.get_unit_axes()
    if is_open and other.source in (Source.UNKNOWN, Source.WEIGHTS):
        return main.with_units_on(spanned)
    is_first = main.layer is None and main.source != Source.WEIGHTS
    if (
        is_first
        and other.source == Source.WEIGHTS
        and node.primitive_name in primitives.ELEMENTWISE
    ):
        bias = max(node.ins, key=lambda v: v.from_weights and not v.from_data)
        return replace(main.with_units_on(spanned), layer=Layer(node, bias, is_adjacent=False))
    return main
