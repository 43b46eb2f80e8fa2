"""Finding routers, and classifying each softmax as attention, a router or a model's output."""

from collections.abc import Iterator, Sequence
from typing import Literal

from .._jaxpr import axis_maps, primitives
from .._jaxpr.calls import ActivationCall
from .axis_state import Source
from .graph import GraphValue, Node
from .propagation import AxisAnalysis

type SiteKind = Literal["units", "heads", "experts", "output"]

_LOOKUPS = ("gather", "dynamic_slice")


def is_softmax(node: Node) -> bool:
    return (
        isinstance(node.equation, ActivationCall)
        and node.equation.kind == "rows"
        and node.primitive_name != "log_softmax"
    )


def get_row_axes(node: Node) -> tuple[int, ...]:
    """Returns the axes that a softmax normalises over, or that a selector selects along."""
    if isinstance(node.equation, ActivationCall):
        return node.equation.get_row_axes()
    return axis_maps.get_reduced_axes(node.equation)


class Softmaxes:
    """The routers of a graph, and the kind of each softmax in it.

    A router is a `top_k` or `argmax` over a layer's units whose result selects or weights other
    layers. The function that turns the layer's logits into scores does not matter.

    Attributes:
        selectors: The function name of each router: that of its softmax, or else "top_k".
    """

    def __init__(self, nodes: Sequence[Node], axis_states: AxisAnalysis) -> None:
        self._axis_states = axis_states
        self._routers: dict[Node, Node] = {}
        for node in (node for node in nodes if node.primitive_name in primitives.SELECTORS):
            layer = self._get_layer(node.ins[0])
            if layer and self._is_over_units(node, node.ins[0]) and _selects_experts(node):
                # Where groups of experts are selected first, the widest selection is the final one.
                self._routers[layer] = max(node, self._routers.get(layer, node), key=_get_width)
        names = {self._get_layer(n.outs[0]): n.equation.function for n in nodes if is_softmax(n)}
        self.selectors = {node: names.get(layer, "top_k") for layer, node in self._routers.items()}

    def classify(self, node: Node) -> SiteKind | None:
        """Returns the kind of a softmax, or None if a selector is the site of its router."""
        (value,) = node.outs
        state, weighted = self._axis_states[value], list(_find_weighted_values(value))
        if self._get_layer(value) in self._routers:
            return None
        if self._is_over_units(node, value):
            if any(map(_is_part_of_model, weighted)):
                return "experts"
            # Where the parameters are not known, attention keys look like weights.
            is_attention = any(v.path is not None and not v.from_data for v in weighted)
        else:
            has_heads = state.get_unit_axes() or (state.layer is None and len(value.shape) > 3)
            mixes = any(self._axis_states[v].source != Source.NOTHING for v in weighted)
            is_attention = has_heads or mixes
        return "heads" if is_attention else "output"

    def _get_layer(self, value: GraphValue) -> Node | None:
        layer = self._axis_states[value].layer
        return layer.node if layer and layer.is_adjacent else None

    def _is_over_units(self, node: Node, value: GraphValue) -> bool:
        return not self._axis_states[value].get_unit_axes().isdisjoint(get_row_axes(node))


def _get_width(selector: Node) -> tuple[int, int]:
    return selector.ins[0].shape[get_row_axes(selector)[0]], selector.outs[-1].size


def _selects_experts(selector: Node) -> bool:
    """Returns False for a metric such as accuracy, and for a token or action that is fed back."""
    scorer = selector.ins[0].producer
    if selector.primitive_name == "top_k" and scorer and is_softmax(scorer):
        return True
    weighted = (other for value in selector.outs for other in _find_weighted_values(value))
    # A single weight matrix is an embedding or an ordinary layer, and not a stack of experts.
    return any(_is_part_of_model(v) and not (_is_table(v) and len(v.shape) == 2) for v in weighted)


def _is_part_of_model(value: GraphValue) -> bool:
    return bool(value.depth) or value.from_weights or value.selects_branch


def _is_table(value: GraphValue) -> bool:
    return value.from_weights and not value.depth and len(value.shape) > 1


def _find_weighted_values(start: GraphValue) -> Iterator[GraphValue]:
    """Yields the values that `start` weights or indexes, up to a logarithm or a loop carry."""
    stack, visited = [start], {start}
    while stack:
        if (value := stack.pop()).selects_branch:
            yield value
        for node in value.consumers:
            others = [other for other in node.ins if other not in visited]
            if node.primitive_name in primitives.PRODUCTS:
                yield from (other for other in others if len(other.shape) > 1)
            elif node.primitive_name in _LOOKUPS and _is_table(node.ins[0]):
                yield node.ins[0]
            elif node.primitive_name == "mul" and any(
                v.depth and v.size > _get_unbroadcast_size(value) > 1 for v in others
            ):
                yield from others
            elif node.primitive_name not in ("log", "loop"):
                results = [result for result in node.outs if result not in visited]
                visited.update(results)
                stack += results


def _get_unbroadcast_size(value: GraphValue) -> int:
    while value.producer and value.producer.primitive_name == "broadcast_in_dim":
        value = value.producer.ins[0]
    return value.size
