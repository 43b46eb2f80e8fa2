"""The nodes of a graph that are sites, each with its name."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._jaxpr.calls import ActivationCall
from .._jaxpr.trees import format_path
from .axis_state import AxisState, Source
from .graph import GraphValue, Node
from .normalization import is_variance_clamp
from .propagation import AxisAnalysis
from .softmaxes import SiteKind, Softmaxes, get_row_axes, is_softmax
from .sub_axes import Role


class Candidate(NamedTuple):
    """A site, before any option has been applied. `value` is the array that is counted."""

    node: Node
    value: GraphValue
    function: str
    kind: SiteKind

    @property
    def row_axes(self) -> tuple[int, ...]:
        return () if self.kind == "units" else get_row_axes(self.node)


def name_sites(nodes: Sequence[Node], axis_states: AxisAnalysis) -> dict[str, Candidate]:
    """Returns the sites by name, in call order. A site is named after its weights or its scope."""
    named, taken = {}, collections.Counter()
    for site in _iter_candidates(nodes, axis_states):
        name = get_base_name(site, axis_states[site.value])
        taken[name] += 1
        named[name + (f"#{taken[name]}" if taken[name] > 1 else "")] = site
    return named


def get_base_name(site: Candidate, state: AxisState) -> str:
    """Returns the site's name without the number that makes it unique."""
    prefix = _get_layer_name(site, state) or _get_scope(site.node)
    return "/".join(filter(None, [prefix, site.function]))


def _iter_candidates(nodes: Sequence[Node], axis_states: AxisAnalysis) -> Iterator[Candidate]:
    softmaxes = Softmaxes(nodes, axis_states)
    for node in nodes:
        if function := softmaxes.selectors.get(node):
            yield Candidate(node, node.ins[0], function, "experts")
        elif is_softmax(node):
            if kind := softmaxes.classify(node):
                yield Candidate(node, node.outs[0], node.equation.function, kind)
        elif node.primitive_name == "activation" and not is_arithmetic(
            node, axis_states[node.outs[0]]
        ):
            yield Candidate(node, node.outs[0], node.equation.function, "units")


def is_arithmetic(node: Node, state: AxisState) -> bool:
    """Whether a formula that looks like an activation has no units, as a hinge loss has none."""
    if isinstance(node.equation, ActivationCall) and node.equation.source != "formula":
        return False
    is_summed = state.layer is not None and not state.get_unit_axes()
    is_constant = state.source == Source.NOTHING or node.outs[0].size == 1
    return is_summed or is_constant or is_variance_clamp(node)


def _get_layer_name(site: Candidate, state: AxisState) -> str:
    layer = state.layer
    if layer is None or not (layer.is_adjacent or site.kind != "units"):
        return ""
    weight = _find_concatenated_weight(state) or layer.weight
    while weight.producer and weight.producer.ins:
        weight = max(weight.producer.ins, key=lambda v: (v.from_weights, len(v.shape)))
    return re.sub(r"^params\.|\.(kernel|weight|w)$", "", format_path(weight.path or ()))


def _find_concatenated_weight(state: AxisState) -> GraphValue | None:
    """The weight that the units come from, where several were joined for one product."""
    for sub_axis in state.get_sub_axes(Role.UNIT):
        if sub_axis.origin is None:
            continue
        (value, axis), start = sub_axis.origin, sub_axis.start
        if value.producer and value.producer.primitive_name == "concatenate" and not value.depth:
            for part in value.producer.ins:
                if (start := start - part.shape[axis]) < 0:
                    return part
    return None


def _get_scope(node: Node) -> str:
    # Transformations are left out, so that `vmap` does not rename a site.
    scopes = re.sub(r"\w+\(|\)", "", "/".join(node.context.scopes)).split("/")
    return ".".join(filter(None, scopes))
