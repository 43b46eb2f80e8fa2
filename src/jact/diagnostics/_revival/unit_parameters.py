"""Mapping the units of each site to their parameters. Sites that share weights are pooled."""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._jaxpr import control_flow, primitives
from ..._jaxpr.trees import Path, format_path
from ..._sites.dataflow import find_ancestors
from ..._sites.graph import Graph, GraphValue, Node
from ..._sites.normalization import find_moment_reductions
from .._analysis import ModelAnalysis
from .labels import Labels, number_units
from .penalties import find_irregular_penalties, find_penalty_nodes
from .search import WeightSearch, find_feeding_parameters
from .traversal import LabelMap, RevivalError

_RUNNING_STATISTIC = re.compile(r"batch_stats|(mean|var|variance)$")


class UnitParameterMap(NamedTuple):
    """The parameters of a set of units.

    Attributes:
        site_names: The sites that compute these units. There are several if a layer is reused.
        shape: The number of layers, and the number of units in each.
        incoming: The labels of each parameter that feeds the units.
        outgoing: The labels of each parameter that the units feed.
        changed_outputs: The indices of the outputs that are running statistics or weights.
        is_exact: A dead unit outputs exactly zero, as with ReLU.
        crosses_layer_norm: Reviving a unit changes the moments of a layer norm.
    """

    site_names: tuple[str, ...]
    shape: tuple[int, int]
    incoming: dict[Path, Labels]
    outgoing: dict[Path, Labels]
    changed_outputs: frozenset[int]
    is_exact: bool
    crosses_layer_norm: bool

    @property
    def unit_count(self) -> int:
        return math.prod(self.shape)


class UnitParameterAnalysis:
    """Finds each site's `UnitParameterMap`, when it is first requested."""

    def __init__(self, analysis: ModelAnalysis) -> None:
        self._analysis = analysis
        self._specs = {spec.name: spec for spec in analysis.sites.specs.values()}
        self._maps: dict[tuple[str, bool], UnitParameterMap] = {}
        self._feeding: dict[str, dict[Path, Labels]] = {}

    def get_map(self, name: str, *, through_layer_norm: bool = False) -> UnitParameterMap:
        """Raises `RevivalError` if the site's units cannot be replaced."""
        if (name, through_layer_norm) not in self._maps:
            try:
                unit_map = self._search([name], through_layer_norm)
            except RevivalError:
                if len(names := self._find_shared_sites(name)) < 2:
                    raise
                unit_map = self._search(names, through_layer_norm)
            self._maps |= {
                (site_name, through_layer_norm): unit_map for site_name in unit_map.site_names
            }
        return self._maps[name, through_layer_norm]

    def get_obstacle(self, name: str) -> str | None:
        """Returns the reason that a site cannot be revived, or None."""
        try:
            self.check_differentiated(self.get_map(name))
        except RevivalError as error:
            return str(error)
        return None

    def check_differentiated(self, unit_map: UnitParameterMap) -> None:
        """Raises `RevivalError` if the function stops every gradient to one of the weights."""
        # A function with no gradient at all is an evaluation, and says nothing about training.
        for path in self.get_weight_paths(unit_map) if self._differentiated_paths else ():
            if path not in self._differentiated_paths:
                raise RevivalError(f"{format_path(path)} is frozen by stop_gradient")

    def get_weight_paths(self, unit_map: UnitParameterMap) -> list[Path]:
        """Returns the paths in `unit_map`, except those of running statistics."""

        def is_statistic(path: Path, labels: Labels) -> bool:
            # In training mode no layer reads a running statistic. Otherwise its name identifies it.
            value = self._layer_inputs.get(path)
            return value is None or (
                value.size == labels.size and bool(_RUNNING_STATISTIC.search(format_path(path)))
            )

        incoming = (p for p, labels in unit_map.incoming.items() if not is_statistic(p, labels))
        return [*incoming, *unit_map.outgoing]

    @functools.cached_property
    def _layer_inputs(self) -> dict[Path, GraphValue]:
        layers = primitives.PRODUCTS | {"activation"}
        operands = (v for n in self._graph.nodes if n.primitive_name in layers for v in n.ins)
        return {
            value.path: value
            for value in find_ancestors(operands)
            if value.from_weights and value.path is not None
        }

    @functools.cached_property
    def irregular_penalty_paths(self) -> set[Path]:
        return find_irregular_penalties(self._penalties)

    @functools.cached_property
    def _differentiated_paths(self) -> set[Path]:
        values = find_ancestors(self._graph.outputs, lambda n: n.primitive_name != "stop_gradient")
        return {value.path for value in values if value.from_weights and value.path is not None}

    @functools.cached_property
    def _graph(self) -> Graph:
        scans = {scan for spec in self._specs.values() for scan in spec.layers}
        return Graph(self._analysis.jaxpr, self._analysis.inputs, scans)

    @functools.cached_property
    def _penalties(self) -> set[Node]:
        return find_penalty_nodes(self._graph)

    @functools.cached_property
    def _moments(self) -> set[Node]:
        return find_moment_reductions(self._graph.nodes)

    @functools.cached_property
    def _nodes(self) -> dict[str, list[Node]]:
        """The nodes of each site: one for each layer."""
        nodes: dict[str, list[Node]] = {name: [] for name in self._specs}
        for node in self._graph.nodes:
            if spec := self._analysis.sites.specs.get(node.equation):
                nodes[spec.name].append(node)
        return nodes

    def _search(self, names: Sequence[str], through_layer_norm: bool) -> UnitParameterMap:
        activations = {v: x for name in names for v, x in self._label_site(name).items()}
        moments = self._moments if through_layer_norm else ()
        weights = WeightSearch(self._graph, self._penalties, moments).find_weights(activations)
        calls = [self._nodes[name][0].equation for name in names]
        is_exact = all(
            call.function in ("relu", "relu6")
            and call.kind == "elementwise"
            and call.source != "user"
            for call in calls
        )
        shape = self._get_shape(names[0])
        return UnitParameterMap(tuple(names), shape, *weights, is_exact, through_layer_norm)

    def _get_shape(self, name: str) -> tuple[int, int]:
        spec = self._specs[name]
        return math.prod(map(control_flow.get_scan_length, spec.layers)), int(
            number_units(spec).max()
        ) + 1

    def _label_site(self, name: str) -> LabelMap:
        spec, unit_count = self._specs[name], self._get_shape(name)[1]
        if spec.kind != "units":
            raise RevivalError("it is a softmax, whose entries depend on each other")
        if spec.choice:
            raise RevivalError("its units belong to experts that are selected by a router")
        if unit_count == 1:
            raise RevivalError("it has a single unit")
        labels, lengths = number_units(spec), list(map(control_flow.get_scan_length, spec.layers))
        activations = {}
        for node in self._nodes[name]:
            index = [dict(node.context.loops)[scan] for scan in spec.layers]
            layer = int(np.ravel_multi_index(index, lengths)) if index else 0
            activations[node.outs[0]] = labels + unit_count * layer
        return activations

    def _find_shared_sites(self, name: str) -> list[str]:
        """Returns the sites whose units have the same incoming weights as those of `name`."""
        lhs = self._get_feeding_parameters(name)

        def is_shared(other: str) -> bool:
            rhs = self._get_feeding_parameters(other)
            return any(np.all(lhs[path] == rhs[path]) for path in lhs.keys() & rhs.keys())

        shape = self._get_shape(name)
        return [n for n in self._specs if self._get_shape(n) == shape and is_shared(n)]

    def _get_feeding_parameters(self, name: str) -> dict[Path, Labels]:
        if name not in self._feeding:
            try:
                self._feeding[name] = find_feeding_parameters(self._label_site(name))
            except RevivalError:
                self._feeding[name] = {}  # It cannot be pooled, and `get_map` gives the reason.
        return self._feeding[name]
