"""Deciding which sites `diagnose` can measure a gradient at."""

from .._jaxpr import primitives
from .._jaxpr.ir import iter_equations
from .._sites.dataflow import find_ancestors, get_producers
from .._sites.graph import Node
from ._analysis import ModelAnalysis

_NOT_DIFFERENTIATED = primitives.COMPARISONS | primitives.parse_names(
    "eq ne argmax argmin stop_gradient"
)


def find_differentiable_sites(analysis: ModelAnalysis) -> list[str]:
    """Returns the activations that are not inside a custom derivative rule."""
    hidden, specs = _find_custom_equations(analysis), analysis.sites.specs.items()
    return [spec.name for call, spec in specs if spec.kind == "units" and call not in hidden]


def find_irreversible_primitive(analysis: ModelAnalysis) -> str | None:
    """Returns the name of a primitive after a site that has no reverse mode, if there is one."""
    hidden, graph = _find_custom_equations(analysis), analysis.graph
    before_loss = get_producers(find_ancestors(graph.outputs[:1], _is_differentiated))
    for node in graph.nodes:
        name = node.equation.primitive_name
        # A callback fails to differentiate even if the loss does not depend on it.
        is_irreversible = name in primitives.FOREIGN or (name == "while" and node in before_loss)
        if is_irreversible and node.equation not in hidden:
            ancestors = get_producers(find_ancestors(node.ins, _is_differentiated))
            if any(ancestor.equation in analysis.sites.specs for ancestor in ancestors):
                return name
    return None


def _is_differentiated(node: Node) -> bool:
    return node.primitive_name not in _NOT_DIFFERENTIATED


def _find_custom_equations(analysis: ModelAnalysis) -> set[object]:
    equations = iter_equations(analysis.jaxpr.equations)
    return set(iter_equations([e for e in equations if e.primitive_name == "custom_rule"]))
