"""Following axes forward through a graph, to learn which came from weights and which from data."""

from collections.abc import Sequence
from dataclasses import replace

from .._jaxpr import axis_maps, primitives
from . import layers, merging, outer_axes, sub_axes
from .axis_state import AxisState
from .graph import Graph, GraphValue, Node
from .sub_axes import Alignment, Role


class AxisAnalysis:
    """The axis state of each value in a graph.

    Attributes:
        union_find: The axes of the data that the function aligns with each other.
    """

    def __init__(self, graph: Graph) -> None:
        self._knows_parameters = graph.knows_parameters
        self._known: dict[GraphValue, AxisState] = {}
        self.union_find = merging.AxisUnionFind()
        # A second pass propagates the state of a loop's output carry to its input carry.
        for _ in range(1 + any(node.next_carry for node in graph.nodes)):
            for node in graph.nodes:
                for result, value in enumerate(node.outs):
                    self._known[value] = self._compute_state(node, result)

    def __getitem__(self, value: GraphValue) -> AxisState:
        if value not in self._known:
            self._known[value] = AxisState.from_input(value)
        return self._known[value]

    def _compute_state(self, node: Node, result: int) -> AxisState:
        if not node.ins:
            return AxisState(tuple(map(sub_axes.make_axis, node.outs[result].shape)))
        operand_states = [self[value] for value in node.ins]
        moved = [_map_to_result(old, node, k, result) for k, old in enumerate(operand_states)]
        operands = layers.OperandStates(operand_states, moved)
        if node.primitive_name in primitives.PRODUCTS:
            return layers.propagate_product(node, operands, self.union_find, self._knows_parameters)
        match node.primitive_name:
            case "gather":
                return layers.propagate_gather(node, operands, self.union_find)
            case "dynamic_slice":
                return layers.propagate_dynamic_slice(node, operands, self.union_find)
            case "concatenate":
                return merging.concatenate_states(node, moved, self.union_find)
            case "sort" | "optimization_barrier":
                return moved[result]
            case "loop":
                next_carry = (
                    [self._known[node.next_carry]] if node.next_carry in self._known else []
                )
                return merging.merge_states(
                    node, [*moved, *next_carry], self.union_find
                ).mark_not_adjacent()
        return merging.merge_states(node, moved, self.union_find)


def _map_to_result(old: AxisState, node: Node, operand: int, result: int) -> AxisState:
    """One operand's axis state, on the axes of one result."""
    shape = node.outs[result].shape
    old = replace(old, layer=old.layer and old.layer._replace(distance=old.layer.distance + 1))
    if node.primitive_name == "reshape" and axis_maps.is_plain_reshape(node.equation):
        return replace(old, axes=sub_axes.reshape(old.axes, shape))
    if (maps := node.get_axis_maps(operand, result)) is None:
        return _match_axes_by_size(old, node, shape)
    axes = [sub_axes.make_axis(size) for size in shape]
    for axis_map in maps:
        if axis_map.source is not None and axis_map.target is not None:
            axes[axis_map.target] = sub_axes.apply_axis_map(
                old.axes[axis_map.source], axis_map, shape[axis_map.target]
            )
    return outer_axes.update_outer_axes(node, old, replace(old, axes=tuple(axes)))


def _match_axes_by_size(old: AxisState, node: Node, shape: Sequence[int]) -> AxisState:
    """Through an unknown operation, an axis can only be identified by its size."""
    axes = []
    for size in shape:
        same_size = [axis for axis in old.axes if sub_axes.get_size(axis) == size != 1]
        if len(same_size) == shape.count(size) == 1:
            axes.append(same_size[0])
            continue
        possible = [sub_axis for axis in same_size for sub_axis in axis]
        role = Role.CANDIDATE if any(f.role != Role.SAMPLE for f in possible) else Role.SAMPLE
        ambiguous = sub_axes.make_axis(size, possible[0].origin if possible else None, role)
        axes.append(sub_axes.collapse(ambiguous, size, Alignment.PERMUTED))
    new = replace(old, axes=tuple(axes), chosen=None)
    return (
        replace(new, untracked_op=node.primitive_name)
        if old.get_unit_axes() and not new.get_unit_axes()
        else new
    )
