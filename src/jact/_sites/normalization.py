"""Recognising normalisation layers by the square root of their variance."""

from collections.abc import Iterable

from .._jaxpr import primitives
from .dataflow import find_ancestors, get_producers
from .graph import Node

_ROOTS = ("sqrt", "rsqrt")
# The primitives that compute a variance, or a mean square, from sums.
_VARIANCE_OPERATIONS = (
    primitives.LAYOUTS
    | primitives.ALL_REDUCES
    | primitives.parse_names("abs add sub mul div square integer_pow max select_n activation")
)
# The maximum number of equations from a square root to the product that applies it.
_MAX_ROOT_DISTANCE = 5


def is_variance_clamp(node: Node) -> bool:
    """Returns True if only an epsilon and layout changes lie between `node` and a square root."""
    return any(
        user.primitive_name in _ROOTS
        or (
            user.primitive_name in primitives.LAYOUTS | {"add"}
            and all(value.producer is node or value.size == 1 for value in user.ins)
            and is_variance_clamp(user)
        )
        for user in _get_consumers([node])
    )


def find_normalizations(nodes: Iterable[Node]) -> list[Node]:
    """Returns the square root in each normalisation: one that goes on to scale an activation."""
    return [node for node in nodes if node.primitive_name in _ROOTS and _scales_activation(node)]


def find_moment_reductions(nodes: Iterable[Node]) -> set[Node]:
    """Returns the reductions that compute the mean and the variance of each normalisation."""
    variances = _find_nearest_reductions(find_normalizations(nodes))
    # A two-pass variance sums (x - mean)**2, so its mean is one reduction further back.
    return variances | _find_nearest_reductions(variances)


def _find_nearest_reductions(nodes: Iterable[Node]) -> set[Node]:
    ancestors = find_ancestors(
        (value for node in nodes for value in node.ins),
        lambda node: node.primitive_name in _VARIANCE_OPERATIONS,
    )
    return {n for n in get_producers(ancestors) if n.primitive_name in primitives.REDUCTIONS}


def _scales_activation(root: Node) -> bool:
    frontier = {root}
    for _ in range(_MAX_ROOT_DISTANCE):
        frontier = _get_consumers(frontier)
        operands = (
            v for node in frontier if node.primitive_name in ("mul", "div") for v in node.ins
        )
        if any(value.depth and value.size > root.outs[0].size for value in operands):
            return True
    return False


def _get_consumers(nodes: Iterable[Node]) -> set[Node]:
    return {user for node in nodes for value in node.outs for user in value.consumers}
