"""A jaxpr as one flat dataflow graph, with its calls and loops inlined."""

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from .._jaxpr import axis_maps, control_flow, primitives
from .._jaxpr.axis_maps import AxisMap
from .._jaxpr.calls import ActivationCall
from .._jaxpr.ir import (
    Atom,
    Equation,
    JaxprView,
    estimate_size,
    eval_jaxpr,
    is_float,
    is_zero,
    shape,
)
from .._jaxpr.trees import Path

# The primitives with which JAX wraps a negative index, evaluated on Python integers.
_INDEX_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": lambda lhs, rhs: lhs + rhs,
    "lt": lambda lhs, rhs: lhs < rhs,
    "select_n": lambda which, *cases: cases[which],
    "convert_element_type": int,
    "pvary": int,
}


@dataclass(eq=False)
class GraphValue:
    """An array in the graph, with the node that produces it.

    Attributes:
        path: Where it is in its argument, if it is an input.
        is_input: It is an argument, or an array that the function closes over.
        depth: The maximum number of matrix products and look-ups on any path to it.
        from_data: It depends on an argument other than the parameters, if those are known.
        from_weights: It depends on a floating-point parameter.
        varies: The loops and the mesh axes along which it changes.
        zero: It is the constant 0.
        constant: Its value, if it is a constant of the jaxpr or an index computed from those.
        selects_branch: It chooses the branch of a `cond`.
    """

    shape: tuple[int, ...]
    producer: "Node | None" = None
    consumers: list["Node"] = field(default_factory=list)
    path: Path | None = None
    is_input: bool = False
    depth: int = 0
    from_data: bool = False
    from_weights: bool = False
    varies: frozenset[Any] = frozenset()
    zero: bool = False
    constant: Any = None
    selects_branch: bool = False

    @property
    def size(self) -> int:
        return math.prod(map(estimate_size, self.shape))


class Context(NamedTuple):
    """Where a node is: its named scopes, its loops with their iterations, and its variables."""

    scopes: tuple[str, ...]
    loops: tuple[tuple[Equation, int], ...]
    variables: ChainMap


@dataclass(eq=False)
class Node:
    """An equation, or one of the synthetic nodes that represent a control-flow equation.

    The pieces are "row" and "rows" (one of a scan's inputs, and its stacked outputs), "loop"
    (a carry), "cond" (the merge of branches), and "shard" and "unshard".

    Attributes:
        index: Its index in execution order.
        get_axis_maps: Takes `(operand, result)`, and returns None if the maps are not known.
        next_carry: For a carry, its value after an iteration.
        spec: For a shard, its partition spec.
    """

    primitive_name: str
    equation: Any
    index: int
    context: Context
    ins: Sequence[GraphValue]
    get_axis_maps: Callable[[int, int], Sequence[AxisMap] | None]
    outs: Sequence[GraphValue] = ()
    next_carry: GraphValue | None = None
    spec: Any = None

    def find_operand_indices(self, values: Collection[GraphValue]) -> list[int]:
        return [k for k, value in enumerate(self.ins) if value in values]


class Input(NamedTuple):
    """An operand of a program. A constant has no path."""

    path: Path | None
    is_parameter: bool = False


class Graph:
    """Inlines every call. A scan in `unrolled` appears once a layer, any other loop once.

    Attributes:
        nodes: In execution order.
        inputs: The jaxpr's operands.
        outputs: What it returns.
        knows_parameters: Some inputs are known to be parameters, so the other arguments are data.
    """

    def __init__(
        self, jaxpr: JaxprView, inputs: Sequence[Input], unrolled: Collection[Equation] = ()
    ) -> None:
        self.nodes: list[Node] = []
        self._unrolled = unrolled
        self.knows_parameters = any(operand.is_parameter for operand in inputs)
        self.inputs = [
            GraphValue(
                shape(v),
                path=path,
                is_input=True,
                from_data=self.knows_parameters and path is not None and not is_parameter,
                from_weights=is_parameter and is_float(v),
            )
            for v, (path, is_parameter) in zip(jaxpr.invars, inputs, strict=True)
        ]
        self.outputs = self.extend(jaxpr, self.inputs)

    def extend(
        self, jaxpr: JaxprView, inputs: Sequence[GraphValue], context: Context | None = None
    ) -> list[GraphValue]:
        """Adds the nodes of `jaxpr`, and returns its results."""
        outer = context or Context((), (), ChainMap())
        inner = outer._replace(variables=outer.variables.new_child())

        def constant(atom: Atom, value: Any) -> GraphValue:
            return GraphValue(
                shape(atom),
                is_input=bool(np.ndim(value)),
                zero=is_zero(atom),
                constant=None if isinstance(value, Tracer) else value,
            )

        def apply(
            equation: Equation | ActivationCall, ins: list[GraphValue]
        ) -> Sequence[GraphValue]:
            return self._add_equation(equation, ins, inner)

        return eval_jaxpr(jaxpr, inputs, apply, constant, inner.variables.maps[0])

    def _add(
        self,
        primitive_name: str,
        equation: Any,
        context: Context,
        ins: Sequence[GraphValue],
        shapes: Sequence[Any],
        maps: Any,
    ) -> Node:
        node = Node(primitive_name, equation, len(self.nodes), context, ins, maps)
        varies = frozenset().union(*(v.varies for v in ins))
        if primitive_name in primitives.ALL_REDUCES | primitives.ALL_GATHERS:
            varies -= set(control_flow.list_collective_axes(equation))
        elif primitive_name == "reduce_scatter":
            varies |= set(control_flow.list_collective_axes(equation))
        elif (
            primitive_name in ("loop", "row", "unstack")
            and equation.primitive_name != primitive_name
        ):
            varies |= {equation}
        shared = {
            "depth": max((v.depth for v in ins), default=0)
            + (primitive_name in primitives.PRODUCTS | {"gather", "loop"}),
            "from_data": any(v.from_data for v in ins),
            "from_weights": any(v.from_weights for v in ins),
            "zero": (primitive_name == "broadcast_in_dim" or primitive_name in primitives.CASTS)
            and ins[0].zero,
        }
        node.outs = [GraphValue(out_shape, node, varies=varies, **shared) for out_shape in shapes]
        if primitive_name in _INDEX_OPERATIONS and all(map(_is_constant_index, ins)):
            node.outs[0].constant = _INDEX_OPERATIONS[primitive_name](
                *(int(v.constant) for v in ins)
            )
        for value in set(ins):
            value.consumers.append(node)
        self.nodes.append(node)
        return node

    def _add_aligned(
        self,
        primitive_name: str,
        equation: Equation,
        context: Context,
        ins: Sequence[GraphValue],
        like: Any = None,
    ) -> Node:
        """Adds a control-flow node whose result has the same axes as its operands."""
        result = ins[0].shape if like is None else shape(like)
        return self._add(
            primitive_name,
            equation,
            context,
            ins,
            [result],
            lambda *_: axis_maps.make_identity_maps(range(len(result))),
        )

    def _add_equation(
        self, equation: Equation | ActivationCall, ins: list[GraphValue], context: Context
    ) -> Sequence[GraphValue]:
        shapes = list(map(shape, equation.outvars))
        if isinstance(equation, ActivationCall):
            context = context._replace(scopes=(*context.scopes, equation.last.scope))
            primitive_name = (
                "activation" if equation.kind in ("elementwise", "gated") else equation.function
            )
            return self._add(
                primitive_name,
                equation,
                context,
                ins,
                shapes,
                lambda k, _: _get_call_axis_maps(equation, k),
            ).outs
        if equation.primitive_name not in primitives.CONTROL_FLOW | {"xla_metadata_call"}:
            return self._add(
                equation.primitive_name,
                equation,
                context,
                ins,
                shapes,
                functools.partial(_get_primitive_axis_maps, equation, ins),
            ).outs

        context = context._replace(scopes=(*context.scopes, equation.scope))
        match equation.primitive_name:
            case "scan" if equation in self._unrolled:
                return self._add_unrolled_scan(equation, ins, context)
            case "scan":
                constants, carry, xs = control_flow.split_loop_operands(equation, ins)
                return self._add_loop(equation, constants, carry, xs, context)
            case "while":
                _, constants, carry = control_flow.split_loop_operands(equation, ins)
                return self._add_loop(equation, constants, carry, [], context)
            case "cond":
                ins[0].selects_branch = True
                branches = [self.extend(jaxpr, ins[1:], context) for jaxpr in equation.subjaxprs]
                return [
                    self._add_aligned("cond", equation, context, vs).outs[0]
                    for vs in zip(*branches, strict=True)
                ]
            case "shard_map":
                return self._add_shard_map(equation, ins, context)
        return self.extend(equation.subjaxprs[0], ins, context)

    def _add_loop(
        self, equation: Equation, constants: list, carry: list, xs: list, context: Context
    ) -> list[GraphValue]:
        def add_row_node(x: GraphValue) -> GraphValue:
            maps = axis_maps.make_drop_maps(len(x.shape), [0])
            return self._add("row", equation, context, [x], [x.shape[1:]], lambda *_: maps).outs[0]

        def add_rows_node(y: GraphValue) -> GraphValue:
            maps = axis_maps.make_identity_maps(range(1, len(y.shape) + 1))
            stacked = (control_flow.get_scan_length(equation), *y.shape)
            (result,) = self._add("rows", equation, context, [y], [stacked], lambda *_: maps).outs
            result.varies -= {equation}
            return result

        entries = [self._add_aligned("loop", equation, context, [v]) for v in carry]
        operands = [*constants, *(node.outs[0] for node in entries), *map(add_row_node, xs)]
        inside = context._replace(loops=(*context.loops, (equation, 0)))
        outs = self.extend(equation.subjaxprs[-1], operands, inside)
        for node, next_carry in zip(entries, outs, strict=False):
            node.next_carry = next_carry
        exits = [
            self._add_aligned("loop", equation, context, [v]).outs[0] for v in outs[: len(carry)]
        ]
        return [*exits, *map(add_rows_node, outs[len(carry) :])]

    def _add_unrolled_scan(
        self, equation: Equation, ins: list[GraphValue], context: Context
    ) -> list[GraphValue]:
        constants, carry, xs = control_flow.split_loop_operands(equation, ins)
        options, count = control_flow.get_scan_options(equation), len(carry)
        order = range(options["length"])

        def add_unstack_node(x: GraphValue) -> Sequence[GraphValue]:
            def get_maps(_: int, result: int) -> list[AxisMap]:
                return axis_maps.make_unstack_maps(len(x.shape), 0, result)

            return self._add(
                "unstack", equation, context, [x], [x.shape[1:]] * len(order), get_maps
            ).outs

        def add_stack_node(ys: Sequence[GraphValue], like: Atom) -> GraphValue:
            def get_maps(operand: int, _: int) -> list[AxisMap]:
                return [
                    axis_map.invert()
                    for axis_map in axis_maps.make_unstack_maps(len(shape(like)), 0, operand)
                ]

            return self._add("stack", equation, context, ys, [shape(like)], get_maps).outs[0]

        rows, ys = list(map(add_unstack_node, xs)), {}
        for i in reversed(order) if options["reverse"] else order:
            inside = context._replace(loops=(*context.loops, (equation, i)))
            outs = self.extend(
                equation.subjaxprs[0], [*constants, *carry, *(x[i] for x in rows)], inside
            )
            carry, ys[i] = outs[:count], outs[count:]
        columns = zip(*(ys[i] for i in order), strict=True)
        return [*carry, *map(add_stack_node, columns, equation.outvars[count:])]

    def _add_shard_map(
        self, equation: Equation, ins: list[GraphValue], context: Context
    ) -> list[GraphValue]:
        def add_sharding_nodes(
            primitive_name: str, values: Sequence[GraphValue], likes: Any, specs: Any
        ) -> Iterator[GraphValue]:
            for value, like, spec in zip(values, likes, specs, strict=True):
                node = self._add_aligned(primitive_name, equation, context, [value], like)
                node.spec, (result,) = spec, node.outs
                if primitive_name == "shard":
                    result.varies |= set(control_flow.list_mesh_axes(spec))
                else:
                    result.varies -= set(control_flow.get_manual_axes(equation))
                yield result

        (jaxpr,), (in_specs, out_specs) = equation.subjaxprs, control_flow.get_shard_specs(equation)
        outs = self.extend(
            jaxpr, list(add_sharding_nodes("shard", ins, jaxpr.invars, in_specs)), context
        )
        return list(add_sharding_nodes("unshard", outs, equation.outvars, out_specs))


def _is_constant_index(value: GraphValue) -> bool:
    return (
        value.constant is not None
        and not value.shape
        and jnp.result_type(value.constant) in (bool, np.int32, np.int64, np.uint32)
    )


def _get_primitive_axis_maps(
    equation: Equation, ins: Sequence[GraphValue], operand: int, result: int
) -> list[AxisMap] | None:
    if equation.primitive_name in ("dynamic_slice", "dynamic_update_slice"):
        starts = [int(v.constant) for v in ins if _is_constant_index(v)]
        if len(starts) == len(ins[0].shape):
            return axis_maps.get_window_maps(equation, operand, starts)
    return axis_maps.get_axis_maps(equation, operand, result)


def _get_call_axis_maps(call: ActivationCall, operand: int) -> list[AxisMap] | None:
    if call.kind == "other":
        return None
    mixed = call.get_row_axes() if call.kind == "rows" else ()
    maps = axis_maps.make_identity_maps(call.get_operand_axes(operand))
    return [
        axis_map._replace(kind="window") if axis_map.target in mixed else axis_map
        for axis_map in maps
    ]
