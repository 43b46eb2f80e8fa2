"""Finding the normalisations and residual branches that verdicts and advice depend on."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..._jaxpr import primitives
from ..._sites.graph import Graph, GraphValue, Node
from ..._sites.normalization import find_normalizations
from .._axis_analysis.site_spec import SiteSpec

# A branch may add other things, such as a time embedding, before it joins the stream.
_MAX_SUMS = 3


class Architecture(NamedTuple):
    """The structural features of a model.

    Attributes:
        is_normalised: The model has a normalisation layer.
        branches: For each site on a residual branch, the index of the branch's sum.
    """

    is_normalised: bool
    branches: dict[str, int]


def describe_architecture(graph: Graph, specs: Mapping[Any, SiteSpec]) -> Architecture:
    next_sum: dict[Node, Node | None] = {}
    for node in reversed(graph.nodes):
        users = (user for value in node.outs for user in value.consumers)
        sums = filter(None, (user if _is_residual_sum(user) else next_sum[user] for user in users))
        next_sum[node] = min(sums, key=lambda each: each.index, default=None)
    branches = {}
    for node in graph.nodes:
        join = next_sum[node] if node.equation in specs else None
        for _ in range(_MAX_SUMS):
            if join and any(_bypasses(node, operand) for operand in join.ins):
                branches[specs[node.equation].name] = join.index
                break
            join = join and next_sum[join]
    return Architecture(bool(find_normalizations(graph.nodes)), branches)


def _is_residual_sum(node: Node) -> bool:
    return node.primitive_name == "add" and all(
        v.shape == node.outs[0].shape != () and _is_activation(v) for v in node.ins
    )


def _is_activation(value: GraphValue) -> bool:
    return bool(value.depth or not value.from_weights) and (
        value.producer is not None or value.is_input
    )


def _iter_shortcut(value: GraphValue) -> Iterator[GraphValue]:
    """Yields `value` and its ancestors, through at most one projection."""
    products = 0
    while products < 2:
        yield value
        node = value.producer
        if (
            node is None
            or not node.ins
            or node.primitive_name == "activation"
            or _is_residual_sum(node)
        ):
            return
        products += node.primitive_name in primitives.PRODUCTS
        value = max(node.ins, key=lambda v: (v.depth, v.from_data, v.size))


def _bypasses(site: Node, operand: GraphValue) -> bool:
    """Returns True if `operand` comes from an ancestor of `site` without passing through it."""
    sources = set(_iter_shortcut(operand))
    if site.outs[0] in sources:
        return False
    first = min(value.producer.index if value.producer else -1 for value in sources)
    stack, visited = list(site.ins), set()
    while stack:
        if (value := stack.pop()) in sources:
            return True
        if value not in visited and value.producer and value.producer.index >= first:
            visited.add(value)
            stack += value.producer.ins
    return False
