"""Looking up the site that an equation belongs to."""

import collections
from collections.abc import Iterator
from typing import Any

from .._jaxpr.calls import ActivationCall
from .._jaxpr.ir import Equation, iter_equations
from .._jaxpr.tracing import TracedFunction
from .candidates import Candidate, get_base_name, is_arithmetic, name_sites
from .graph import Graph, Node
from .outlining import describe_inputs, infer_parameters, outline_activations
from .propagation import AxisAnalysis


class SiteLookup:
    """The sites that `watch` finds in a traced function, by their equations.

    An activation inside a larger site, such as a gated unit or a tapped function, has the name of
    that site. One that belongs to no site, such as a `log_softmax`, is named by the same rule.

    Attributes:
        site_names: The names of the sites, in execution order.
        formula_uids: The `uid` of the last equation of each formula that is a site.
    """

    def __init__(self, traced: TracedFunction) -> None:
        inputs = describe_inputs(traced, infer_parameters(traced))
        graph = Graph(outline_activations(traced.main.jaxpr, inputs), inputs)
        self._axis_states = AxisAnalysis(graph)
        sites = name_sites(graph.nodes, self._axis_states)
        calls = {n: s.node.equation for n, s in sites.items() if _is_call(s.node.equation)}
        self.site_names = list(calls)
        self._names = {uid: name for name, call in calls.items() for uid in _iter_uids(call)}
        # An equation that ends one site can also be an intermediate of another.
        self._names |= {call.last.uid: name for name, call in calls.items()}
        self._name_counts = collections.Counter(name.partition("#")[0] for name in calls)
        self._nodes: dict[object, Node] = {}
        for node in graph.nodes:
            for uid in (
                _iter_uids(node.equation) if _is_call(node.equation) else [node.equation.uid]
            ):
                self._nodes.setdefault(uid, node)
        activations = (call.gate or call for call in calls.values())
        self.formula_uids = {call.last.uid for call in activations if call.source == "formula"}

    def assign_name(self, equation: Equation, function: str) -> str:
        """Returns the name of the equation's site, or else a name that nothing else has."""
        name = self.get_name(equation, function)
        if equation.uid in self._names:
            return name
        self._name_counts[name] += 1
        return f"{name}#{count}" if (count := self._name_counts[name]) > 1 else name

    def add_to_site(self, equation: Equation, member: Equation) -> None:
        """Gives `equation` the name of the site that `member` belongs to."""
        self._names[equation.uid] = self._names[member.uid]

    def get_name(self, equation: Equation, function: str) -> str:
        """Returns the name of the equation's site, or else the unnumbered name of such a site."""
        if name := self._names.get(equation.uid):
            return name
        # The graph has no node for a call that it inlines, and none for a loop's condition.
        node = next(filter(None, map(self._nodes.get, _iter_uids(equation))), None)
        if node is None:
            return function
        kind = "output" if _is_call(node.equation) and node.equation.kind == "rows" else "units"
        values = [*node.outs[:1], *node.ins]
        value = next((v for v in values if self._axis_states[v].layer), values[0])
        return get_base_name(Candidate(node, value, function, kind), self._axis_states[value])

    def is_arithmetic(self, equation: Equation) -> bool:
        """Returns True if the formula that ends at `equation` is no site, as a hinge loss is."""
        node = self._nodes.get(equation.uid)
        return node is not None and is_arithmetic(node, self._axis_states[node.outs[0]])


def _is_call(equation: Any) -> bool:
    return isinstance(equation, ActivationCall)


def _iter_uids(root: Equation | ActivationCall) -> Iterator[object]:
    """Yields the `uid` of every equation in `root`, at any depth."""
    for equation in iter_equations([root]):
        if isinstance(equation, ActivationCall):
            for inner in equation.body.equations:
                yield from _iter_uids(inner)
        else:
            yield equation.uid
