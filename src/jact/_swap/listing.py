"""Telling the user what `swap` changes and what it cannot reach."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .._jaxpr.ir import iter_equations
from .._jaxpr.opaque import CUSTOM_RULE, DIFFERENTIATED, UnreachedCall, group_by_region
from .plan import Plan

_HINTS = {
    DIFFERENTIATED: "Swap before you differentiate: grad(swap(f)), not swap(grad(f)).",
    CUSTOM_RULE: (
        "Swap the function that runs inside the rule instead, such as the vector field of a "
        "solver or the body of a checkpointed loop."
    ),
}


class _SwapCounts(NamedTuple):
    swapped: dict[tuple[str, str], int]
    unreached: tuple[str, ...]


class Swaps(_SwapCounts):
    """What `swap` does to one call of a function.

    Attributes:
        swapped: How many calls go from each name to each other, as `{("relu", "gelu"): 2}`.
            A call in a loop counts once.
        unreached: The regions whose activations are not replaced.
        sites: The `(old, new)` pairs at each site, by the name that `include` and `exclude`
            match. The tuple is empty for a site whose function does not change.
        recomputed: The names of the sites whose output is recomputed instead of stored.
    """

    sites: dict[str, tuple[tuple[str, str], ...]]
    recomputed: tuple[str, ...]

    def __str__(self) -> str:
        lines = [
            f"{count} × {old} → {'jact.' if old == new else ''}{new}: "
            + ", ".join(name for name, changes in self.sites.items() if (old, new) in changes)
            for (old, new), count in self.swapped.items()
        ]
        if self.recomputed:
            lines.append(f"Recomputed: {', '.join(self.recomputed)}")
        if unchanged := [n for n, c in self.sites.items() if not c and n not in self.recomputed]:
            lines.append(f"Unchanged: {', '.join(unchanged)}")
        return "\n".join([*lines, *(f"Not reached: {region}." for region in self.unreached)])


def summarize_plan(plan: Plan) -> Swaps:
    changes = {
        call: (substitute.old, substitute.new) for call, substitute in plan.substitutes.items()
    }
    regions = tuple(map(str, group_by_region(plan.unreached)))
    summary = Swaps(dict(Counter(changes.values())), regions)
    summary.sites = dict.fromkeys(plan.site_names.values(), ())
    for call, change in changes.items():
        summary.sites[plan.site_names[call]] += (change,)
    recomputed = set(iter_equations(plan.recomputations))
    names = (plan.site_names[call] for call in plan.calls if call in recomputed)
    summary.recomputed = tuple(dict.fromkeys(names))
    return summary


def report_unreached(plan: Plan) -> None:
    """Raises for a replacement that cannot be applied, and warns about `jax.nn` calls that stay."""
    if missed := plan.list_missed_replacements():
        names = list(dict.fromkeys(plan.site_names[call] for call in missed))
        raise ValueError(
            f"swap: cannot replace {_describe(missed)} To keep those calls, pass exclude={names}."
        )
    if left := [c for c in plan.unreached if c.source == "jax.nn" and c.description in _HINTS]:
        warnings.warn(f"swap: left {_describe(left)}", stacklevel=3)


def _describe(calls: Sequence[UnreachedCall]) -> str:
    regions = group_by_region(calls)
    hints = [_HINTS[region.description] for region in regions if region.description in _HINTS]
    return " ".join([f"{'; '.join(map(str, regions))}.", *hints])
