"""`Report`: what `diagnose` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .._jaxpr.trees import Path
from ._reporting import plot, render
from ._reporting.advice import list_advice
from ._reporting.architecture import Architecture
from ._reporting.rows import list_rows
from ._reporting.site import Site
from ._revival.unit_parameters import UnitParameterAnalysis
from ._trace_cache import TraceCache

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RevivalContext(NamedTuple):
    """What `revive` needs to find a site's weights, and to run the model again."""

    parameters: UnitParameterAnalysis
    traces: TraceCache
    batches: Sequence[Any]
    shapes: dict[Path, tuple[int, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `diagnose` found. It prints as a table, and shows as one in a notebook.

    Attributes:
        sites: In call order. `report[name]` finds one by its name.
        unseen: What could not be looked into or measured.
    """

    sites: tuple[Site, ...]
    unseen: tuple[str, ...]
    _scalars: dict[str, float]
    _architecture: Architecture
    _evidence: RevivalContext | None

    def __getitem__(self, name: str) -> Site:
        for site in self.sites:
            if site.name == name:
                return site
        raise KeyError(f"No site is named {name!r}. They are {[s.name for s in self.sites]}.")

    @property
    def advice(self) -> list[str]:
        """A line for each problem that was found."""
        return list_advice(self.sites, self.unseen, self._architecture)

    def scalars(self) -> dict[str, float]:
        """A flat dict for a logger: the keys of `Stats.scalars`, and each mean `gradient`."""
        flat = dict(self._scalars)
        for site in self.sites:
            if site.gradient is not None:
                flat[f"{site.name}/gradient"] = float(site.gradient.mean())
                flat |= {
                    f"{r.label}/gradient": float(r["gradient"].mean()) for r in list_rows([site])
                }
        return flat

    def plot(self) -> "Figure":
        """Draws each layer's units by verdict, and its gradient if there is one."""
        return plot.draw_figure(list_rows(self.sites))

    def __getstate__(self) -> dict:
        # A function and its compiled code do not pickle.
        return vars(self) | {"_evidence": None}

    def __repr__(self) -> str:
        return f"Report(sites={list(self.sites)}, unseen={self.unseen})"

    def __str__(self) -> str:
        return render.format_text(list_rows(self.sites), self.advice)

    def __rich__(self) -> Any:
        return render.make_renderable(list_rows(self.sites), self.advice)

    def _repr_html_(self) -> str:
        return render.format_html(list_rows(self.sites), self.advice)
