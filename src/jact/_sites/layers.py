"""Axis propagation through the operations that create units: weight products and gathers.

The weight's free axes become the units, and every other axis samples.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .._jaxpr import axis_maps
from . import sub_axes
from .axis_state import AxisState, Experts, Layer, Source
from .graph import GraphValue, Node
from .merging import AxisUnionFind, merge_states
from .sub_axes import Origin, Role, SubAxis


class OperandStates(NamedTuple):
    """The axis state of a node's operands: as they are, and moved onto the axes of its result."""

    given: Sequence[AxisState]
    moved: Sequence[AxisState]


def propagate_product(
    node: Node, operands: OperandStates, union_find: AxisUnionFind, knows_parameters: bool
) -> AxisState:
    sources = {part.source for part in operands.given[:2]}
    side, is_certain = _find_weight_operand(node, operands, knows_parameters)
    if side is None:
        # Both operands are activations, as in attention. Uncontracted unit axes stay units.
        parts = operands.moved[:2]
        roles = {f.origin: f.role for p in parts for f in p.get_sub_axes() if f.role != Role.SAMPLE}
        state = merge_states(node, parts, union_find).with_roles(
            lambda _, f: roles.get(f.origin, f.role)
        )
        return replace(state.mark_not_adjacent(), source=max(sources))

    given, weight, other = operands.given[side], operands.moved[side], operands.moved[1 - side]
    summed = {f.origin for f in given.get_sub_axes()} - {f.origin for f in weight.get_sub_axes()}
    choosers = given.chosen.samples if given.chosen else ()
    has_units = bool(other.get_sub_axes(Role.UNIT))

    def get_weight_role(axis: int | None, sub_axis: SubAxis) -> Role:
        if sub_axis.origin in summed or sub_axis._replace(role=Role.SAMPLE) in choosers:
            return Role.SAMPLE
        return Role.UNIT if is_certain or axis is None else Role.CANDIDATE

    def get_other_role(axis: int | None, sub_axis: SubAxis) -> Role:
        is_candidate = axis is not None and (sub_axis.role == Role.UNIT or not has_units)
        return Role.CANDIDATE if is_candidate and not is_certain else Role.SAMPLE

    weight, other = weight.with_roles(get_weight_role), other.with_roles(get_other_role)
    own = {axis_map.target for axis_map in node.get_axis_maps(side, 0) or ()}
    state = AxisState(
        tuple((weight if a in own else other).axes[a] for a in range(len(weight.axes))),
        Source.WEIGHTS if sources == {Source.WEIGHTS} else Source.DATA,
        {**other.outer, **weight.outer},
        Layer(node, node.ins[side]),
        given.chosen,
    )
    return _propagate_ragged(node, state) if node.primitive_name == "ragged_dot_general" else state


def _propagate_ragged(node: Node, state: AxisState) -> AxisState:
    """Propagates through a ragged product, in which each group of rows has its own expert."""
    if (ragged := axis_maps.get_ragged_axes(node.equation)) is None:
        return replace(state, untracked_op=node.primitive_name)
    (rows, total), axes, (value,) = ragged, list(state.axes), node.outs
    if sub_axes.is_anonymous(axes[rows]):
        axes[rows] = sub_axes.make_axis(value.shape[rows], Origin(value, rows))
    experts = Experts(node.ins[1], total, node.ins[2], axes[rows], is_sizes=True)
    return replace(state, axes=tuple(axes), experts=experts)


def _find_weight_operand(
    node: Node, operands: OperandStates, knows_parameters: bool
) -> tuple[int | None, bool]:
    """Returns the index of the operand that is a weight, if any, and whether that is certain."""
    if node.primitive_name != "dot_general":
        return 1, True
    pairs = zip(node.ins, operands.given, strict=True)
    left, right = ((_score_as_weight(value, part), -value.depth) for value, part in pairs)
    if not max(left, right)[0]:
        return None, True
    if left != right:
        side = int(right > left)
        before, after = (states[1 - side].get_sub_axes(Role.UNIT) for states in operands)
        if operands.given[side].source != Source.UNKNOWN or not before or before != after:
            return side, True
        # It contracts a non-unit axis, as a graph's edges or a token-mixing layer do.
        return (None, True) if knows_parameters else (side, False)
    # Both operands are inputs, as `x @ w` or as `w @ x` under vmap.
    shared = axis_maps.get_contraction(node.equation, 1) or {}
    inputs = [{f.origin.value for f in part.get_sub_axes() if f.origin} for part in operands.given]
    if not inputs[0].isdisjoint(inputs[1]):
        return None, True
    if len(node.ins[1].shape) - 1 not in shared:
        return 1, True
    if len(shared) > 1 and operands.given[0].source == Source.UNKNOWN:
        return None, True
    left, right = map(_is_constant, node.ins)
    return (int(right), True) if left != right else (0, False)


def _score_as_weight(value: GraphValue, state: AxisState) -> int:
    indicators = (
        state.source == Source.WEIGHTS,
        state.chosen,
        state.source == Source.UNKNOWN,
        # A weight that depends on the data, such as one multiplied by a random mask.
        value.from_weights and not value.depth,
    )
    return next((len(indicators) - k for k, sign in enumerate(indicators) if sign), 0)


def _is_constant(value: GraphValue) -> bool:
    while value.producer and value.producer.ins:
        value = value.producer.ins[0]
    return value.path is None


def propagate_gather(node: Node, operands: OperandStates, union_find: AxisUnionFind) -> AxisState:
    table, indices = operands.moved
    index_axes = sorted(r.target for r in node.get_axis_maps(1, 0) or () if r.target is not None)
    permuted = {r.target for r in node.get_axis_maps(0, 0) or () if r.kind == "permute"}
    axes = list(table.axes)
    for a in index_axes:
        if a not in permuted:
            union_find.union(axes[a], indices.axes[a])
        if not sub_axes.is_anonymous(indices.axes[a]):
            takes_over = a in permuted or sub_axes.is_anonymous(axes[a])
            axes[a] = indices.axes[a] if takes_over else axes[a]
    outer, source = {**indices.outer, **table.outer}, max(table.source, indices.source)
    state = replace(table, axes=tuple(axes), outer=outer, source=source)
    if not _is_look_up(table, indices):
        return state

    def get_role(axis: int | None, sub_axis: SubAxis) -> Role:
        is_own = (
            any(sub_axis in x for x in table.outer.values())
            if axis is None
            else axis not in index_axes
        )
        return Role.UNIT if is_own else Role.SAMPLE

    state = state.with_roles(get_role)
    chosen = None
    if choice := _find_stack_axis(node):
        samples = tuple(sub_axis for a in index_axes for sub_axis in state.axes[a])
        chosen = Experts(node.ins[0], choice[0], node.ins[1], samples, column=choice[1])
    layer = Layer(node, node.ins[0], is_adjacent=False)
    return replace(state, source=Source.DATA, layer=layer, chosen=chosen)


def propagate_dynamic_slice(
    node: Node, operands: OperandStates, union_find: AxisUnionFind
) -> AxisState:
    """Treats a matrix sliced from a stack as an expert's if its index depends on the data."""
    state, choice = merge_states(node, operands.moved, union_find), _find_stack_axis(node)
    if not (choice and _is_look_up(operands.given[0], operands.given[1 + choice[1]])):
        return state
    chosen = Experts(node.ins[0], choice[0], node.ins[1 + choice[1]], ())
    return replace(operands.moved[0], chosen=chosen)


def _is_look_up(table: AxisState, indices: AxisState) -> bool:
    is_table = table.source in (Source.UNKNOWN, Source.WEIGHTS) and table.layer is None
    return is_table and indices.source != Source.NOTHING


def _find_stack_axis(node: Node) -> tuple[int, int] | None:
    """Returns the size of the stack that one matrix is taken from, and the selecting index."""
    indexed, shape = axis_maps.get_indexed_axes(node.equation), node.ins[0].shape
    if len(shape) < 3 or len(indexed) != 1:
        return None
    ((axis, column),) = indexed.items()
    return shape[axis], column
