"""Maps from the axes of an equation's operands to the axes of its results."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from . import primitives
from .ir import Equation, shape

_ALIGNED = primitives.ELEMENTWISE | primitives.COPIES | {"ppermute"}
_CUMULATIVE = primitives.parse_names("cumsum cumprod cummax cummin cumlogsumexp")


class AxisMap(NamedTuple):
    """Maps an operand axis to a result axis. An axis with no map is reduced or dropped.

    Attributes:
        source: The operand's axis, or None if the result gains an axis.
        target: The result's axis, or None if it is indexed away.
        kind: "identity" keeps each element's position, or broadcasts. "slice" takes, and "embed"
            fills, every `step`-th position from `start`. "window" keeps positions and mixes
            neighbours. "resize" keeps only their order, and "permute" not even that.
    """

    source: int | None
    target: int | None
    kind: Literal["identity", "slice", "embed", "window", "resize", "permute"] = "identity"
    start: int = 0
    step: int = 1

    def invert(self) -> "AxisMap":
        kind = "slice" if self.kind == "embed" else "embed" if self.kind == "slice" else self.kind
        return AxisMap(self.target, self.source, kind, self.start, self.step)


def make_identity_maps(targets: Iterable[int | None]) -> list[AxisMap]:
    return [AxisMap(a, int(target)) for a, target in enumerate(targets) if target is not None]


def make_drop_maps(rank: int, dropped: Sequence[int]) -> list[AxisMap]:
    return [AxisMap(a, t) for t, a in enumerate(a for a in range(rank) if a not in dropped)]


def make_unstack_maps(rank: int, axis: int, index: int) -> list[AxisMap]:
    """Returns the maps from an array of rank `rank` to its slice at `index` along `axis`."""
    return [*make_drop_maps(rank, [axis]), AxisMap(axis, None, "slice", index)]


def _make_maps_with(rank: int, overrides: Iterable[AxisMap]) -> list[AxisMap]:
    by_source = {axis_map.source: axis_map for axis_map in overrides}
    return [by_source.get(a, AxisMap(a, a)) for a in range(rank)]


def get_reduced_axes(equation: Equation) -> tuple[int, ...]:
    """The axes that a reduction or a selection works along."""
    params = equation._params
    if equation.primitive_name == "top_k":
        return (params["axis"],)
    axes = params["dimensions" if equation.primitive_name == "reduce" else "axes"]
    return tuple(int(a) for a in axes if not isinstance(a, str | tuple))


def is_plain_reshape(equation: Equation) -> bool:
    return equation.primitive_name == "reshape" and equation._params["dimensions"] is None


def get_split_axis(equation: Equation) -> int | None:
    """The axis that a collective gathers or scatters in tiles, if it does."""
    key = (
        "scatter_dimension"
        if equation.primitive_name == "reduce_scatter"
        else "all_gather_dimension"
    )
    return equation._params[key] if equation._params["tiled"] else None


def get_axis_maps(equation: Equation, operand: int, result: int = 0) -> list[AxisMap] | None:
    """Returns None for an unknown primitive, and for a reshape, which regroups axes."""
    primitive_name, params = equation.primitive_name, equation._params
    source, target = shape(equation.invars[operand]), shape(equation.outvars[result])
    rank = len(source)

    def mark_axes(
        kind: Literal["window", "resize", "permute"], axes: Iterable[int]
    ) -> list[AxisMap]:
        return _make_maps_with(rank, (AxisMap(a, a, kind) for a in axes))

    if primitive_name == "optimization_barrier" and operand != result:
        return []
    if primitive_name in _ALIGNED or not rank:
        return make_identity_maps(range(rank)) if rank in (0, len(target)) else None
    if primitive_name in primitives.REDUCTIONS | primitives.ALL_REDUCES | {"argmax", "argmin"}:
        return make_drop_maps(rank, get_reduced_axes(equation))
    if primitive_name in _CUMULATIVE:
        return mark_axes("window", [params["axis"]])
    if primitive_name in primitives.POOLS:
        spans = zip(params["window_dimensions"], source, target, strict=True)
        wide = [(a, n == m) for a, (window, n, m) in enumerate(spans) if window > 1 or n != m]
        return _make_maps_with(
            rank,
            (AxisMap(a, a, "window" if is_same_size else "resize") for a, is_same_size in wide),
        )
    if primitive_name in primitives.PRODUCTS:
        return _map_product_axes(equation, operand)
    if primitive_name.startswith("scatter"):
        return _map_scatter_axes(equation, operand)
    resized = [a for a, (n, m) in enumerate(zip(source, target, strict=False)) if n != m]
    if primitive_name in primitives.ALL_GATHERS or primitive_name == "reduce_scatter":
        return None if get_split_axis(equation) is None else mark_axes("resize", resized)
    match primitive_name:
        case "broadcast_in_dim":
            return make_identity_maps(params["broadcast_dimensions"])
        case "get" if len(equation.invars) == 1 and source == target:
            return make_identity_maps(range(rank))
        case "transpose":
            return make_identity_maps(map(params["permutation"].index, range(rank)))
        case "squeeze":
            return make_drop_maps(rank, params["dimensions"])
        case "rev":
            flipped = (AxisMap(a, a, "slice", source[a] - 1, -1) for a in params["dimensions"])
            return _make_maps_with(rank, flipped)
        case "slice":
            starts, strides = params["start_indices"], params["strides"] or [1] * rank
            return _make_maps_with(
                rank, (AxisMap(a, a, "slice", starts[a], strides[a]) for a in resized)
            )
        case "split":
            axis, start = params["axis"], sum(params["sizes"][:result])
            return _make_maps_with(rank, [AxisMap(axis, axis, "slice", int(start))])
        case "concatenate":
            axis = params["dimension"]
            start = sum(shape(v)[axis] for v in equation.invars[:operand])
            return _make_maps_with(rank, [AxisMap(axis, axis, "embed", start)])
        case "unstack":
            return make_unstack_maps(rank, params["axis"], result)
        case "stack":
            return [
                axis_map.invert()
                for axis_map in make_unstack_maps(rank + 1, params["axis"], operand)
            ]
        case "pad":
            return mark_axes("resize", (a for a in range(rank) if any(params["padding_config"][a])))
        case "dynamic_slice" | "dynamic_update_slice" | "tile" | "top_k" | "all_to_all":
            moved = get_reduced_axes(equation) if primitive_name == "top_k" else resized
            return mark_axes("permute", moved) if rank == len(target) else None
        case "sort":
            return mark_axes("permute", [params["dimension"]])
        case "fft":
            return mark_axes("resize", range(rank - len(params["fft_lengths"]), rank))
        case "gather":
            return _map_gather_axes(equation, operand)
    return None


def get_window_maps(equation: Equation, operand: int, starts: Sequence[int]) -> list[AxisMap]:
    """Returns the maps of a `dynamic_slice` or `dynamic_update_slice` at constant `starts`."""
    source, target = shape(equation.invars[operand]), shape(equation.outvars[0])
    kind = "slice" if equation.primitive_name == "dynamic_slice" else "embed"
    # XLA clamps each start so that the window fits.
    return [
        AxisMap(a, a) if n == m else AxisMap(a, a, kind, min(max(start, 0), abs(n - m)))
        for a, (n, m, start) in enumerate(zip(source, target, starts, strict=False))
    ]


def get_kernel_grouping(convolution: Equation) -> tuple[int, int]:
    """Returns the number of feature groups, and the kernel's axis of output features."""
    params = convolution._params
    return params["feature_group_count"], params["dimension_numbers"].rhs_spec[0]


def get_contraction(equation: Equation, operand: int) -> dict[int, int] | None:
    """Maps each contracting or batch axis of `operand` to the other operand's axis."""
    if equation.primitive_name == "conv_general_dilated":
        numbers = equation._params["dimension_numbers"]
        return {numbers.lhs_spec[1]: numbers.rhs_spec[1]} if operand == 0 else None
    if equation.primitive_name != "dot_general":
        return None
    pairs = (zip(both[operand], both[1 - operand], strict=True) for both in _get_dot_axes(equation))
    return {int(axis): int(other_axis) for pair_group in pairs for axis, other_axis in pair_group}


def get_ragged_axes(equation: Equation) -> tuple[int, int] | None:
    """Returns the ragged axis of a `ragged_dot`'s result, and the number of groups."""
    numbers = equation._params["ragged_dot_dimension_numbers"]
    targets = {axis_map.source: axis_map.target for axis_map in _map_product_axes(equation, 0)}
    rows = targets.get(numbers.lhs_ragged_dimensions[0])
    sizes = shape(equation.invars[2])
    return None if rows is None or len(sizes) != 1 else (rows, sizes[0])


def get_indexed_axes(equation: Equation) -> dict[int, int]:
    """Maps each axis that a `gather` or `dynamic_slice` slices to size 1 to its start index."""
    sizes, source = equation._params["slice_sizes"], shape(equation.invars[0])
    numbers = equation._params.get("dimension_numbers")
    axes = numbers.start_index_map if numbers else range(len(source))
    return {int(a): k for k, a in enumerate(axes) if sizes[a] == 1 != source[a]}


def _get_dot_axes(equation: Equation) -> tuple:
    if equation.primitive_name == "dot_general":
        return equation._params["dimension_numbers"]
    return equation._params["ragged_dot_dimension_numbers"].dot_dimension_numbers


def _map_product_axes(equation: Equation, operand: int) -> list[AxisMap]:
    source, target = shape(equation.invars[operand]), shape(equation.outvars[0])
    if operand > 1:
        return []
    if equation.primitive_name == "conv_general_dilated":
        numbers = equation._params["dimension_numbers"]
        spatial = (
            zip(numbers.lhs_spec[2:], numbers.out_spec[2:], strict=True) if not operand else ()
        )
        window_maps = (
            AxisMap(a, t, "window" if source[a] == target[t] else "resize") for a, t in spatial
        )
        return [AxisMap(numbers[operand][0], numbers.out_spec[operand]), *window_maps]
    summed, batch = (pair[operand] for pair in _get_dot_axes(equation))
    if equation.primitive_name == "ragged_dot_general" and operand:
        summed = (*summed, *equation._params["ragged_dot_dimension_numbers"].rhs_group_dimensions)
    free = [a for a in range(len(source)) if a not in (*summed, *batch)]
    start = len(target) - len(free) if operand else len(batch)
    axis_pairs = [*enumerate(batch), *enumerate(free, start)]
    return [AxisMap(int(a), t) for t, a in axis_pairs]


def _map_gather_axes(equation: Equation, operand: int) -> list[AxisMap]:
    numbers = equation._params["dimension_numbers"]
    source, target = shape(equation.invars[0]), shape(equation.outvars[0])
    batch_axes = [t for t in range(len(target)) if t not in numbers.offset_dims]
    if operand:
        return make_identity_maps(batch_axes)
    shared = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    window_axes = [
        a for a in range(len(source)) if a not in (*numbers.collapsed_slice_dims, *shared)
    ]
    windows = zip(window_axes, numbers.offset_dims, strict=True)
    maps = [AxisMap(a, t, "identity" if source[a] == target[t] else "permute") for a, t in windows]
    maps += [AxisMap(a, batch_axes[k]) for a, k in shared.items()]
    free = [t for k, t in enumerate(batch_axes) if k not in shared.values()]
    return maps + [
        AxisMap(a, t, "permute") for a in numbers.collapsed_slice_dims for t in free[-1:]
    ]


def _map_scatter_axes(equation: Equation, operand: int) -> list[AxisMap]:
    numbers = equation._params["dimension_numbers"]
    source, target = shape(equation.invars[operand]), shape(equation.outvars[0])
    if operand < 2:
        return [] if operand else make_identity_maps(range(len(target)))
    shared = dict(
        zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    non_window_axes = (*numbers.inserted_window_dims, *shared.values())
    windows = zip(
        numbers.update_window_dims,
        (t for t in range(len(target)) if t not in non_window_axes),
        strict=True,
    )
    batch_axes = [a for a in range(len(source)) if a not in numbers.update_window_dims]
    # A single window, as in `x.at[:, 1:].set(y)`, keeps its elements in order.
    kind = "permute" if len(batch_axes) > len(shared) else "resize"
    maps = [AxisMap(a, t, "identity" if source[a] == target[t] else kind) for a, t in windows]
    return maps + [AxisMap(batch_axes[k], t) for k, t in shared.items()]
