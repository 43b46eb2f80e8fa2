"""Finding the parameters that training does not change, which revival must not change either."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from ..._jaxpr import primitives
from ..._jaxpr.ir import wrap_jaxpr
from ..._jaxpr.trees import Path, format_path
from ..._sites.dataflow import find_ancestors, get_producers
from ..._sites.graph import Graph, GraphValue, Input, Node
from .optimizer import TrainedSubtree
from .traversal import RevivalError
from .unit_parameters import UnitParameterAnalysis, UnitParameterMap


def exclude_frozen(
    analysis: UnitParameterAnalysis,
    unit_map: UnitParameterMap,
    trained: Collection[Path],
    frozen: Collection[Path],
) -> UnitParameterMap:
    """Returns `unit_map` without frozen running statistics, given the optimiser's parameters.

    Raises:
        RevivalError: If a weight of the units is in `frozen`, or is not in `trained`.
    """
    for path in analysis.get_weight_paths(unit_map):
        if path in frozen:
            raise RevivalError(f"{format_path(path)} is frozen by the optimiser")
        if path not in trained:
            raise RevivalError(
                f"{format_path(path)} is frozen, since the optimiser is not given it"
            )
    incoming = {path: labels for path, labels in unit_map.incoming.items() if path not in frozen}
    return unit_map._replace(incoming=incoming)


def find_frozen_paths(
    optimizer: Any, trained: TrainedSubtree, extra_args: Mapping[str, Any]
) -> set[Path]:
    """Returns the parameters whose update, or part of it, does not depend on their gradient.

    It reads the jaxpr of `optimizer.update`. A factor of zero freezes a parameter only if others
    lack that factor, so a learning rate of 0 for the whole model freezes nothing.
    """
    state = jax.eval_shape(optimizer.init, trained.shapes)
    jaxpr = wrap_jaxpr(
        jax.make_jaxpr(lambda *args: optimizer.update(*args, **extra_args)[0])(
            trained.shapes, state, trained.shapes
        )
    )
    graph = Graph(jaxpr, [Input(None, is_parameter=True)] * len(jaxpr.invars))
    zero_counts = list(map(_count_zero_factors, graph.inputs, graph.outputs))
    minimum = min(zero_counts)
    pairs = zip(trained.paths, zero_counts, strict=True)
    return {path for path, count in pairs if count == math.inf or count > minimum}


def _count_zero_factors(gradient: GraphValue, update: GraphValue) -> float:
    """Returns the fewest scalar zero factors on a path to `update`, or inf if there is no path."""
    # A scalar, such as a global norm, carries no entry of the gradient.
    ancestors = find_ancestors([update], lambda node: bool(node.outs[0].shape))
    counts: dict[GraphValue, float] = {gradient: 0}
    for node in sorted(get_producers(ancestors), key=lambda node: node.index):
        operands = _get_unmasked_operands(node)
        count = min((counts.get(value, math.inf) for value in operands), default=math.inf)
        is_zeroed = node.primitive_name == "mul" and any(map(_is_scalar_zero, node.ins))
        counts |= {value: count + is_zeroed for value in node.outs if value.shape}
    return counts.get(update, math.inf)


def _get_unmasked_operands(node: Node) -> list[GraphValue]:
    """Returns the operands of `node`, less those of which a fixed mask drops some entries."""
    if node.primitive_name not in ("mul", "select_n"):
        return list(node.ins)
    for source in map(_skip_layouts, node.ins if node.primitive_name == "mul" else node.ins[:1]):
        if source.constant is None:
            if source.shape and not source.from_weights:
                return []  # A mask of booleans or integers, whose entries are not known.
        elif node.primitive_name == "select_n":
            cases = np.unique(source.constant)
            return [node.ins[1 + int(cases[0])]] if cases.size == 1 else []
        elif source.shape and not np.all(np.asarray(source.constant)):
            return []
    return list(node.ins)


def _is_scalar_zero(value: GraphValue) -> bool:
    source = _skip_layouts(value)
    return not source.shape and source.constant is not None and not source.constant


def _skip_layouts(value: GraphValue) -> GraphValue:
    while (
        (node := value.producer)
        and node.primitive_name in primitives.LAYOUTS
        and len(node.ins) == 1
    ):
        value = node.ins[0]
    return value
