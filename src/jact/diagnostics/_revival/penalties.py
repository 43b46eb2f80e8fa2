"""Separating a weight penalty from the computation on data."""

from typing import Any

from ..._jaxpr import primitives
from ..._jaxpr.ir import shape
from ..._jaxpr.trees import Path
from ..._sites.dataflow import find_ancestors
from ..._sites.graph import Graph, Node

_LAYERS = primitives.PRODUCTS | {"activation", "gather"}
_NORM_OPERATIONS = primitives.LAYOUTS | primitives.parse_names("abs add square mul integer_pow")


def find_penalty_nodes(graph: Graph) -> set[Node]:
    """Returns the nodes that neither read a layer's output nor feed a layer."""
    penalties: set[Node] = set()
    for node in reversed(graph.nodes):
        is_layer = node.primitive_name in _LAYERS and not _is_penalty_sum(node)
        if (
            not is_layer
            and not any(value.depth for value in node.ins if value.shape)
            and all(user in penalties for value in node.outs for user in value.consumers)
        ):
            penalties.add(node)
    return penalties


def find_penalty_sums(graph: Graph) -> set[Any]:
    """Returns the equations that reduce weights to a penalty."""
    return {node.equation for node in find_penalty_nodes(graph) if _is_penalty_sum(node)}


def find_irregular_penalties(penalties: set[Node]) -> set[Path]:
    """Returns the paths of the parameters that have a penalty other than an L1 or L2 norm."""
    irregular = (v for n in penalties if not _is_norm_term(n) for v in n.outs if v.size > 1)
    ancestors = find_ancestors(
        irregular, lambda node: node in penalties or node.primitive_name in primitives.LAYOUTS
    )
    return {value.path for value in ancestors if value.path is not None}


def _is_norm_term(node: Node) -> bool:
    """Returns True for a term of a weight norm that is computed in at least 32 bits.

    In 16 bits, rounding would make the gradient of a norm look like a gradient from data.
    """
    return (
        node.primitive_name in _NORM_OPERATIONS
        and node.equation.outvars[0].aval.dtype.itemsize >= 4
        and all(value.from_weights for value in node.ins if value.shape)
        and (node.primitive_name != "integer_pow" or node.equation.exponent == 2)
    )


def _is_penalty_sum(node: Node) -> bool:
    is_inner_product = node.primitive_name == "dot_general" and not node.outs[0].shape
    return (
        (is_inner_product or node.primitive_name in primitives.REDUCTIONS)
        and node.ins[0].from_weights
        and not any(value.from_data for value in node.ins)
        and bool(shape(node.equation.invars[0]))
    )
