"""How one site's elements group into units, in the form that counting needs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._jaxpr.ir import Atom, Equation
from ..._sites import sub_axes
from ..._sites.axis_state import AxisState, Experts
from ..._sites.candidates import Candidate
from ..._sites.softmaxes import SiteKind
from ..._sites.sub_axes import Role, SubAxes
from . import placement
from .masks import Mask
from .placement import Placement, UnsupportedSiteError


class ExpertChoice(NamedTuple):
    """The variable that holds the choice of experts, and where each sample is in it."""

    experts: Experts
    variable: Atom
    placement: Placement


@dataclass(frozen=True)
class SiteSpec:
    """One site.

    Attributes:
        name: The site's name.
        function: The activation's.
        kind: What its units are.
        shape: That of its array.
        parts: The sizes that each axis splits into, so that none holds both units and samples.
        unit_axes: The axes of units, after that split.
        row_axes: Those that a softmax works along, before it.
        layers: The scans around it that give each iteration its own units.
        input_varies: The mesh axes along which its input differs between devices.
        units_vary: Those along which the units themselves do.
        mask: Where each sample is in the mask.
        choice: What gives each sample the units of one expert alone.
    """

    name: str
    function: str
    kind: SiteKind
    shape: tuple[int, ...]
    parts: tuple[tuple[int, ...], ...]
    unit_axes: tuple[int, ...]
    row_axes: tuple[int, ...]
    layers: tuple[Equation, ...]
    input_varies: frozenset[Any]
    units_vary: frozenset[Any]
    mask: Placement | None
    choice: ExpertChoice | None

    def split(self, shape: Sequence[int]) -> list[int]:
        """The shape after the split, of an array that broadcasts to the site's."""
        pairs = zip(self.parts, shape or [1] * len(self.parts), strict=True)
        return [n if size != 1 else 1 for parts, size in pairs for n in parts]

    @property
    def sample_axes(self) -> tuple[int, ...]:
        return tuple(a for a in range(sum(map(len, self.parts))) if a not in self.unit_axes)


def make_site_spec(name: str, site: Candidate, state: AxisState, mask: Mask | None) -> SiteSpec:
    """Raises `UnsupportedSiteError` if the site cannot be counted correctly."""
    if state.untracked_op:
        raise UnsupportedSiteError(
            f"its units cannot be followed through {state.untracked_op} (pass unit_axis)"
        )
    if site.kind != "units" and not site.row_axes:
        raise UnsupportedSiteError("its reduction axis cannot be determined")
    runs = list(map(_group_by_role, state.axes))
    unit_keys = {key for key, each in state.outer.items() if any(f.role == Role.UNIT for f in each)}
    experts = state.experts if site.kind == "units" else None
    return SiteSpec(
        name,
        site.function,
        site.kind,
        site.value.shape,
        parts=tuple(tuple(size for size, _ in axis) for axis in runs),
        unit_axes=tuple(a for a, (_, is_unit) in enumerate(itertools.chain(*runs)) if is_unit),
        row_axes=site.row_axes,
        layers=_find_layer_scans(site, state, unit_keys, experts),
        input_varies=site.value.varies,
        units_vary=site.value.varies & unit_keys,
        mask=mask and mask.make_placement(name, state, site.row_axes),
        choice=experts and _find_expert_choice(site, state, experts),
    )


def _group_by_role(axis: SubAxes) -> list[tuple[int, bool]]:
    """The size of each run of units or of samples in an axis, and whether it is units."""
    groups = itertools.groupby(axis, lambda sub_axis: sub_axis.role == Role.UNIT)
    return [(sub_axes.get_size(run), is_unit) for is_unit, run in groups] or [(1, False)]


def _find_layer_scans(
    site: Candidate, state: AxisState, unit_keys: set, experts: Experts | None
) -> tuple:
    """Returns the scans over layers. A scan over time or microbatches reuses the same units."""
    loops = [loop for loop, _ in site.node.context.loops]
    if state.layer is None:
        return tuple(
            loop for loop in loops if loop.primitive_name == "scan" and loop not in state.outer
        )
    weight = experts.stack if experts else state.layer.weight
    layers = tuple(loop for loop in loops if loop in unit_keys | weight.varies)
    if any(loop.primitive_name == "while" for loop in layers):
        raise UnsupportedSiteError(
            "its weights change from one iteration of a while loop to the next"
        )
    return layers


def _find_expert_choice(site: Candidate, state: AxisState, experts: Experts) -> ExpertChoice:
    for variable, value in site.node.context.variables.items():
        if value is experts.choice:
            return ExpertChoice(
                experts, variable, placement.make_expert_placement(experts.samples, state)
            )
    raise UnsupportedSiteError("its experts are chosen inside another call")
