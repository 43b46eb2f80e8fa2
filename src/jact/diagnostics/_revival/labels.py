"""Propagating unit labels through one node, element by element.

A value's labels hold the index of the unit that each element belongs to, or -1 for none. They
have the value's rank, and size 1 along every axis on which they are constant.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..._jaxpr import axis_maps
from ..._jaxpr.axis_maps import AxisMap
from ..._sites.graph import Node
from .._axis_analysis.site_spec import SiteSpec

type Labels = np.ndarray
type Shape = Sequence[int]


def number_units(spec: SiteSpec) -> Labels:
    """Returns the labels of one layer of a site."""
    sizes = [n if a in spec.unit_axes else 1 for a, n in enumerate(spec.split(spec.shape))]
    labels = np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)
    return _reshape(labels, spec.split(spec.shape), spec.shape)


def is_supported(node: Node, operand: int, result: int) -> bool:
    return _is_reshape(node) or node.get_axis_maps(operand, result) is not None


def propagate_forward(node: Node, operand: int, result: int, labels: Labels) -> Labels | None:
    """Returns a result's labels from an operand's, or None if the node may mix units."""
    source, target = node.ins[operand].shape, node.outs[result].shape
    if _is_reshape(node):
        return _reshape(labels, source, target)
    maps = node.get_axis_maps(operand, result)
    return None if maps is None else _apply_maps(labels, maps, source, target)


def propagate_backward(node: Node, operand: int, result: int, labels: Labels) -> Labels | None:
    """Returns an operand's labels from a result's, or None if several units share an element."""
    source, target = node.outs[result].shape, node.ins[operand].shape
    if _is_reshape(node):
        return _reshape(labels, source, target)
    maps = node.get_axis_maps(operand, result)
    if maps is None:
        return None
    return _apply_maps(labels, [axis_map.invert() for axis_map in maps], source, target)


def stack_rows(node: Node, rows: Sequence[Labels | None]) -> Labels:
    """Returns the labels of a stack of values, in time linear in the number of rows."""
    maps = node.get_axis_maps(0, 0) or ()
    axis = next(m.source or m.target or 0 for m in maps if None in (m.source, m.target))
    filled = np.broadcast_arrays(*(np.int32(-1) if row is None else row for row in rows))
    return _compact(np.stack(filled, axis))


def propagate_to_weights(node: Node, operand: int, labels: Labels) -> Labels | None:
    """Returns the other operand's labels, for a product that contracts the units of `operand`."""
    if (pairs := axis_maps.get_contraction(node.equation, operand)) is None:
        return None
    source, target = node.ins[operand].shape, list(node.ins[1 - operand].shape)
    maps = [AxisMap(lhs, rhs) for lhs, rhs in pairs.items()]
    if node.primitive_name != "conv_general_dilated":
        return _apply_maps(labels, maps, source, target)

    # Each group of a convolution's output features reads only its own group of input features.
    ((feature_axis, input_axis),) = pairs.items()
    group_count, output_axis = axis_maps.get_kernel_grouping(node.equation)
    target[input_axis] = source[feature_axis]
    ungrouped = _apply_maps(labels, maps, source, target)
    if ungrouped is None or group_count == 1:
        return ungrouped
    groups = np.concatenate(np.split(ungrouped, group_count, input_axis), output_axis)
    return groups.repeat(target[output_axis] // group_count, output_axis)


def _is_reshape(node: Node) -> bool:
    return node.primitive_name == "reshape" and axis_maps.is_plain_reshape(node.equation)


def _apply_maps(
    labels: Labels, maps: Sequence[AxisMap], source: Shape, target: Shape
) -> Labels | None:
    def get_indices(axis_map: AxisMap, count: int) -> np.ndarray:
        return axis_map.start + axis_map.step * np.arange(count)

    target_axes: list[int | None] = [None] * labels.ndim
    for axis_map in maps:
        a, t, kind = axis_map.source, axis_map.target, axis_map.kind
        if a is None:
            continue
        if kind == "slice" and labels.shape[a] > 1:
            labels = labels.take(get_indices(axis_map, 1 if t is None else target[t]), a)
        if t is not None and (
            kind in ("slice", "embed") or (kind == "identity" and source[a] == target[t])
        ):
            target_axes[a] = t
    if any(t is None and size > 1 for t, size in zip(target_axes, labels.shape, strict=True)):
        return None
    mapped = [t for t in target_axes if t is not None]
    labels = labels.squeeze(tuple(a for a, t in enumerate(target_axes) if t is None))
    labels = np.expand_dims(
        labels.transpose(np.argsort(mapped).tolist()),
        [t for t in range(len(target)) if t not in mapped],
    )
    for axis_map in maps:
        if axis_map.kind == "embed" and (t := axis_map.target) is not None:
            shape = (*labels.shape[:t], target[t], *labels.shape[t + 1 :])
            embedded = np.full(shape, -1, labels.dtype)
            count = 1 if axis_map.source is None else source[axis_map.source]
            embedded[(*[slice(None)] * t, get_indices(axis_map, count))] = labels
            labels = embedded
    return _compact(labels) if any(m.kind in ("slice", "embed") for m in maps) else labels


def _reshape(labels: Labels, source: Shape, target: Shape) -> Labels:
    """Broadcasts the labels only within the groups of axes that the reshape merges or splits."""
    starts = [[math.prod(shape[:a]) for a in range(len(shape))] for shape in (source, target)]
    borders = set(starts[0]) & set(starts[1]) | {1}
    before, after = ([max(b for b in borders if b <= s) for s in each] for each in starts)
    varying = {group for group, size in zip(before, labels.shape, strict=True) if size > 1}

    def get_sizes(groups: Sequence[int], shape: Shape) -> list[int]:
        return [n if group in varying else 1 for group, n in zip(groups, shape, strict=True)]

    broadcast = np.broadcast_to(labels, get_sizes(before, source))
    return _compact(broadcast.reshape(get_sizes(after, target)))


def _compact(labels: Labels) -> Labels:
    for axis, size in enumerate(labels.shape):
        if size > 1 and (labels == (first := labels.take([0], axis))).all():
            labels = first
    return labels
