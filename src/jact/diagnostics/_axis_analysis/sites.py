"""Applying the user's options to a graph's sites."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._sites.axis_state import AxisState
from ..._sites.candidates import Candidate, name_sites
from ..._sites.graph import Graph, GraphValue, Node
from ..._sites.patterns import Patterns, matches_any, select_sites
from ..._sites.propagation import AxisAnalysis
from ..._sites.sub_axes import Role
from .masks import Mask
from .placement import Placement, UnsupportedSiteError
from .site_spec import SiteSpec, make_site_spec


class SiteOptions(NamedTuple):
    """The options that say which sites to count, and how to read them."""

    include: Patterns = "*"
    exclude: Patterns = ()
    unit_axis: int | Mapping[str, int] | None = None
    mask_axes: Sequence[int] | None = None


class Sites(NamedTuple):
    """The sites of a traced function.

    Attributes:
        names: The names of all sites, including those that are not selected.
        specs: The selected sites by their equations, in call order.
        unsupported: The reason for each selected site that cannot be counted.
        outputs: Where the samples of each output are in the mask, if they can be traced.
    """

    names: list[str]
    specs: dict[Any, SiteSpec]
    unsupported: list[str]
    outputs: list[Placement | None]


def locate_sites(
    caller: str, graph: Graph, nodes: Sequence[Node], mask: GraphValue | None, options: SiteOptions
) -> Sites:
    """Finds the sites among the function's nodes. The graph may also have the mask's."""
    axis_states = AxisAnalysis(graph)
    named = name_sites(nodes, axis_states)
    if not named:
        return Sites([], {}, [], [])
    selected = _select_names(caller, list(named), options)
    states = {
        name: _apply_default_units(site, axis_states[site.value]) for name, site in named.items()
    }
    for name in selected:
        states[name] = _apply_unit_axis(caller, name, named[name], states[name], options.unit_axis)

    data = [
        v
        for v in graph.inputs
        if not v.from_weights and any(n.index < len(nodes) for n in v.consumers)
    ]
    aligned_mask = mask and Mask(mask, axis_states, list(states.values()), data, options.mask_axes)
    sites = Sites(
        list(named),
        {},
        [],
        [_make_output_placement(aligned_mask, axis_states[value]) for value in graph.outputs],
    )
    for name in selected:
        try:
            sites.specs[named[name].node.equation] = make_site_spec(
                name, named[name], states[name], aligned_mask
            )
        except UnsupportedSiteError as reason:
            sites.unsupported.append(f"{name}, because {reason}")
    return sites


def _select_names(caller: str, names: Sequence[str], options: SiteOptions) -> list[str]:
    selected = select_sites(caller, names, options.include, options.exclude)
    for pattern in options.unit_axis if isinstance(options.unit_axis, Mapping) else ():
        if not any(matches_any(name, pattern) for name in names):
            raise ValueError(
                f"{caller}: unit_axis names {pattern!r}, which matches none of {', '.join(names)}."
            )
    return selected


def _apply_default_units(site: Candidate, state: AxisState) -> AxisState:
    """The units of a softmax, and those of an activation that no weights feed."""
    rank, rows = len(site.value.shape), site.row_axes
    if site.kind in ("experts", "output"):
        return state.with_units_on(rows if site.kind == "experts" else ())
    if site.kind == "heads":
        if state.layer and state.get_unit_axes().isdisjoint(rows):
            return state
        # No weight identifies the axes, so assume the layout (..., head, query, key).
        return state.with_units_on([rank - 3] if rank > 3 and rows == (rank - 1,) else [])
    if state.layer or state.untracked_op or _is_product_of_data(site.value):
        return state
    return state.with_units_on([rank - 1])


def _is_product_of_data(value: GraphValue) -> bool:
    """Returns True if a value with no layer is a product of data, such as attention logits."""
    while (node := value.producer) and node.ins:
        if node.primitive_name == "dot_general":
            return True
        value = max(node.ins, key=lambda v: (v.depth, v.size))
    return False


def _apply_unit_axis(
    caller: str, name: str, site: Candidate, state: AxisState, axis: Any
) -> AxisState:
    shape = site.value.shape
    if isinstance(axis, Mapping):
        axis = next((a for pattern, a in axis.items() if matches_any(name, pattern)), None)
    elif site.kind != "units":
        axis = None
    if axis is None and state.get_sub_axes(Role.CANDIDATE):
        raise ValueError(
            f"{caller}: cannot tell which axis of {name} holds its units, in shape {shape}. "
            f"Pass unit_axis={{{name!r}: axis}}, or pass the parameters as a dict or a model in "
            "the first argument."
        )
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"{caller}: unit_axis={axis} is out of range for {name}, which has shape {shape}."
        )
    return state if axis is None else state.with_units_on([axis % len(shape)])


def _make_output_placement(mask: Mask | None, output: AxisState) -> Placement | None:
    try:
        return mask and mask.make_placement("", output)
    except (UnsupportedSiteError, ValueError):
        return None  # With no placement, every entry of this output is compared.
