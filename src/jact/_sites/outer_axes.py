"""Moving sub-axes between a value's axes and the scans and mesh axes around it."""

from dataclasses import replace

from .._jaxpr import axis_maps, control_flow, primitives
from . import sub_axes
from .axis_state import AxisState
from .graph import Node
from .sub_axes import Alignment


def update_outer_axes(node: Node, old: AxisState, new: AxisState) -> AxisState:
    """Returns `new`, which is `old` mapped to the node's result, with its outer sub-axes set."""
    if node.primitive_name == "row":
        return replace(new, outer={**new.outer, node.equation: old.axes[0]})
    outer = dict(new.outer)
    if node.primitive_name == "rows":
        return replace(
            new, axes=(outer.pop(node.equation, new.axes[0]), *new.axes[1:]), outer=outer
        )
    if node.primitive_name in primitives.ALL_REDUCES:
        summed = control_flow.list_collective_axes(node.equation)
        return replace(new, outer={key: x for key, x in outer.items() if key not in summed})

    axes = list(old.axes)
    if node.primitive_name in ("shard", "unshard"):
        sizes = control_flow.get_manual_axes(node.equation)
        for axis, entry in enumerate(node.spec):
            keys = [key for key in control_flow.list_mesh_axes(entry) if key in sizes]
            for key in keys if node.primitive_name == "shard" else ():
                outer[key], axes[axis] = sub_axes.split_or_collapse(axes[axis], sizes[key])
            for key in reversed(keys) if node.primitive_name == "unshard" else ():
                axes[axis] = (*outer.pop(key, sub_axes.make_axis(sizes[key])), *axes[axis])
    elif node.primitive_name in primitives.ALL_GATHERS or node.primitive_name == "reduce_scatter":
        axis, keys = (
            axis_maps.get_split_axis(node.equation) or 0,
            control_flow.list_collective_axes(node.equation),
        )
        before, after = node.ins[0].shape[axis], node.outs[0].shape[axis]
        if node.primitive_name == "reduce_scatter":
            taken, axes[axis] = sub_axes.split_or_collapse(axes[axis], before // after)
            order = Alignment.EXACT if len(keys) == 1 else Alignment.PERMUTED
            outer |= dict.fromkeys(keys, sub_axes.collapse(taken, before // after, order))
        else:
            taken = tuple(sub_axis for key in keys for sub_axis in outer.pop(key, ()))
            axes[axis] = sub_axes.collapse((*taken, *axes[axis]), after, Alignment.EXACT)
    else:
        return new
    return replace(new, axes=tuple(axes), outer=outer)
