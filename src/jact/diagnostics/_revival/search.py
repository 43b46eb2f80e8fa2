"""Searching a graph for the incoming and outgoing weights of a set of units.

Labels are propagated forward from the activations to the products that contract them, and
backward to the parameters that compute them. Any other use of a labelled value is an error.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..._jaxpr import primitives
from ..._jaxpr.trees import Path
from ..._sites.graph import Graph, GraphValue, Node
from .labels import Labels, propagate_forward, propagate_to_weights
from .traversal import (
    LabelMap,
    RevivalError,
    Worklist,
    label_operands,
    label_results,
    merge_labels,
)

_LAYOUTS = primitives.LAYOUTS | primitives.parse_names("row rows shard unshard")
_SUMS = primitives.parse_names("add add_any sub cond psum psum_invariant")
_ZERO_PRESERVING = (
    _LAYOUTS
    | primitives.POOLS
    | primitives.PRODUCTS
    | primitives.parse_names("mul neg abs square reduce_sum reduce_max reduce_min")
)
# The operands that are added together or selected among.
_TERMS = dict.fromkeys(_SUMS, slice(None)) | {
    "select_n": slice(1, None),
    "scatter-add": slice(0, None, 2),
    "pad": slice(None),
}
_NOT_PLAIN = "the weights after it are not plain parameters with a slice for each unit"


class UnitWeights(NamedTuple):
    """The labels of each parameter, and the indices of the outputs that revival must change."""

    incoming: dict[Path, Labels]
    outgoing: dict[Path, Labels]
    changed_outputs: frozenset[int]


def find_feeding_parameters(activations: LabelMap) -> dict[Path, Labels]:
    """Returns the labels of the parameters that feed `activations`, whatever else they feed."""
    known, worklist = dict(activations), Worklist(-1)
    worklist.push(value.producer for value in activations)
    for node in worklist:
        operands = [k for k, value in enumerate(node.ins) if value.from_weights]
        worklist.push(value.producer for value in label_operands(node, operands, known))
    return _get_parameter_labels(known)


@dataclass(frozen=True)
class WeightSearch:
    """The search in one graph.

    Attributes:
        graph: The function, with its scans over layers unrolled.
        penalties: The nodes of weight penalties, which may read any weight.
        moments: The reductions of layer norms that may mix units. Revival changes their results.
    """

    graph: Graph
    penalties: Collection[Node]
    moments: Collection[Node] = ()

    def find_weights(self, activations: LabelMap) -> UnitWeights:
        """Raises `RevivalError` unless the labelled units can be replaced independently."""
        downstream = dict(activations)
        outgoing = self._find_outgoing(*self._label_downstream(downstream))
        upstream = self._label_upstream(downstream, {value.producer for value in activations})
        incoming, outputs = _get_parameter_labels(upstream), self.graph.outputs
        if not incoming:
            raise RevivalError("no incoming parameter has a separate slice for each unit")
        if not outgoing:
            raise RevivalError("it has no outgoing weights")
        # Running statistics may be returned, since they have no sample axis.
        if any(v.depth and v.size > upstream[v].size for v in outputs if v in upstream):
            raise RevivalError("its input is an output of the function")
        changed = (k for k, v in enumerate(outputs) if v in upstream or _is_weight(v))
        return UnitWeights(incoming, outgoing, frozenset(changed))

    def _get_users(self, value: GraphValue) -> list[Node]:
        return [node for node in value.consumers if node not in self.penalties]

    def _label_downstream(self, known: LabelMap) -> tuple[LabelMap, set[Node]]:
        """Labels what is zero when the unit is. Returns the contracting weights and products."""
        worklist, weights, products = Worklist(1), {}, set()
        worklist.push(node for value in known for node in self._get_users(value))
        for node in worklist:
            operands = []
            for k in node.find_operand_indices(known):
                if node.primitive_name in primitives.PRODUCTS and _sums_units(node, k, known):
                    labels = propagate_to_weights(node, k, known[node.ins[k]])
                    if labels is None:
                        raise RevivalError(_NOT_PLAIN)
                    merge_labels(weights, node.ins[1 - k], labels)
                    products.add(node)
                elif not self._is_layer_norm_moment(node, k, known):
                    self._check_preserves_zero(node, k, known)
                    operands.append(k)
            for value in label_results(node, operands, known):
                worklist.push(self._get_users(value))
        if any(value in known for value in self.graph.outputs):
            raise RevivalError("its units are an output of the function")
        return weights, products

    def _find_outgoing(self, weights: LabelMap, readers: set[Node]) -> dict[Path, Labels]:
        """Follows the products' weights back to parameters, which nothing else may use."""
        worklist = Worklist(-1)
        worklist.push(value.producer for value in weights)
        for node in worklist:
            readers.add(node)
            labelled = label_operands(node, _get_weight_operands(node), weights, _NOT_PLAIN)
            worklist.push(value.producer for value in labelled)
        for value, labels in weights.items():
            if not value.from_weights:
                raise RevivalError(_NOT_PLAIN)
            for node in self._get_users(value):
                if node not in readers and (
                    node.primitive_name not in _LAYOUTS
                    or label_results(node, node.find_operand_indices([value]), {value: labels})
                ):
                    raise RevivalError("its outgoing weights are also used elsewhere")
        return _get_parameter_labels(weights)

    def _label_upstream(self, downstream: LabelMap, sites: Collection[Node | None]) -> LabelMap:
        """Labels everything that feeds the units, and checks that it feeds nothing else."""
        known, backward, forward = dict(downstream), Worklist(-1), Worklist(1)
        backward.push(value.producer for value in downstream)

        def enqueue(values: Iterable[GraphValue]) -> None:
            for value in values:
                backward.push([value.producer])
                forward.push(self._get_users(value))

        def is_part_of_unit(node: Node, value: GraphValue) -> bool:
            # Another layer's output that a unit only multiplies, as a squeeze-and-excitation
            # gate does, stays as it is.
            is_multiplied = value.depth and node not in sites and node.outs[0] in downstream
            return value.from_weights and value not in downstream and not is_multiplied

        while backward:
            for node in backward:
                operands = [k for k, value in enumerate(node.ins) if is_part_of_unit(node, value)]
                enqueue(label_operands(node, operands, known))
            for node in forward:
                operands = [
                    k
                    for k in node.find_operand_indices(known)
                    if node.ins[k] not in downstream
                    and not self._is_layer_norm_moment(node, k, known)
                ]
                if any(value in downstream for value in node.outs):
                    # The unit's input may scale its output, but must not be added to it.
                    if node not in sites and not all(self._is_scale(node, k) for k in operands):
                        raise RevivalError(
                            "its input also reaches the next layer without passing through it"
                        )
                    continue
                if node.primitive_name in primitives.PRODUCTS and any(
                    _sums_units(node, k, known) for k in operands
                ):
                    raise RevivalError("its input or weights also feed another layer")
                enqueue(label_results(node, operands, known))
        return {value: labels for value, labels in known.items() if value not in downstream}

    def _is_scale(self, node: Node, operand: int) -> bool:
        is_norm_shift = bool(self.moments) and node.primitive_name in _SUMS
        return (
            is_norm_shift
            or node.primitive_name in primitives.PRODUCTS | {"mul", "div"}
            or (node.primitive_name, operand) == ("select_n", 0)
        )

    def _is_layer_norm_moment(self, node: Node, operand: int, known: LabelMap) -> bool:
        return node in self.moments and _sums_units(node, operand, known)

    def _check_preserves_zero(self, node: Node, operand: int, known: LabelMap) -> None:
        """Zeroing outgoing weights changes nothing only if an inactive unit sends them zeros."""
        name = node.primitive_name
        if name in _TERMS:
            others = [v for v in node.ins[_TERMS[name]] if v not in known and not v.zero]
            if self.moments:
                others = [v for v in others if v.size == node.outs[0].size and v.depth]
            if others and name == "pad":
                raise RevivalError("its units are padded with something other than zero")
            if others:
                raise RevivalError(
                    "its units join a residual stream, or are shifted by a normalisation"
                )
        elif name == "loop":
            raise RevivalError("its output is part of a loop carry")
        elif not (
            name in _ZERO_PRESERVING
            or (name in ("div", "gather") and operand == 0)
            or (name == "integer_pow" and node.equation.exponent > 0)
        ):
            operation = "another activation" if name == "activation" else name
            raise RevivalError(f"its units pass through {operation} before any weights")


def _get_parameter_labels(known: LabelMap) -> dict[Path, Labels]:
    return {value.path: labels for value, labels in known.items() if value.path is not None}


def _sums_units(node: Node, operand: int, known: LabelMap) -> bool:
    return propagate_forward(node, operand, 0, known[node.ins[operand]]) is None


def _is_weight(value: GraphValue) -> bool:
    return value.from_weights and not (value.from_data or value.depth)


def _get_weight_operands(node: Node) -> list[int]:
    """Returns the operands whose zeros make the result's, in a rearranged or scaled weight."""
    if node.primitive_name in _LAYOUTS:
        return list(range(len(node.ins)))
    operands = [k for k, value in enumerate(node.ins) if value.from_weights]
    if (node.primitive_name == "mul" and len(operands) == 1) or (
        node.primitive_name == "div" and operands == [0]
    ):
        return operands
    raise RevivalError(_NOT_PLAIN)
