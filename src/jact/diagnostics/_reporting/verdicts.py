"""Classifying each unit and layer from its counts."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._analysis import check_fraction
from .._axis_analysis.site_spec import SiteSpec
from .._counting.counts import Counts
from .site import Site

type CountArrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Thresholds:
    dormancy: float
    sparsity: float
    gradient_ratio: float

    def __post_init__(self) -> None:
        check_fraction("diagnose", "dormancy", self.dormancy)
        check_fraction("diagnose", "sparsity", self.sparsity)
        if not isinstance(self.gradient_ratio, Real) or not self.gradient_ratio > 1:
            raise ValueError(
                f"diagnose: gradient_ratio must be a number > 1, got {self.gradient_ratio!r}."
            )


def make_sites(
    specs: Iterable[SiteSpec],
    stats: Mapping[str, Counts],
    sums: CountArrays,
    branches: Mapping[str, int],
    thresholds: Thresholds,
    get_obstacle: Callable[[str], str | None],
) -> tuple[Site, ...]:
    """`sums` has each unit's sum of |gradient|, and `branches` the sites on residual branches."""
    gradients = {name: sums[name] / stats[name].samples.clip(1) for name in stats if name in sums}
    sizes = {name: np.asarray(g.mean(stats[name].unit_axes)) for name, g in gradients.items()}
    last = _get_last_gradient(sizes)
    vanishing = _find_vanishing(
        sizes, last / thresholds.gradient_ratio, branches, thresholds.gradient_ratio
    )

    def make_site(spec: SiteSpec) -> Site:
        name, counts = spec.name, stats[spec.name]
        reached = np.asarray((~counts.unreached).any(counts.unit_axes))
        size = sizes.get(name, np.zeros(reached.shape))
        return Site(
            name,
            spec.function,
            spec.kind,
            reached.shape,
            **_classify_units(counts, thresholds),
            gradient=gradients.get(name),
            vanishing=np.asarray(reached & vanishing.get(name, False)),
            exploding=np.asarray((size > last * thresholds.gradient_ratio) | ~np.isfinite(size)),
            _obstacle=functools.partial(get_obstacle, name),
        )

    return tuple(map(make_site, specs))


def _get_last_gradient(sizes: CountArrays) -> float:
    usable = [
        size for site_sizes in sizes.values() for size in site_sizes.flat if 0 < size < np.inf
    ]
    return usable[-1] if usable else np.nan


def _find_vanishing(
    sizes: CountArrays, threshold: float, branches: Mapping[str, int], ratio: float
) -> CountArrays:
    """Returns True for each layer whose gradient is below `threshold`.

    A gradient of exactly 0 counts only as the end of such a decline. Otherwise it is cut off, as
    a target network's is.

    On a residual branch a small gradient alone is no fault, since the branch may just have a small
    last layer. There it must also fall along the branch, or be small at the next site on the
    stream.
    """
    declines = any(np.any((size > 0) & (size < threshold)) for size in sizes.values())
    is_vanishing, on_stream, ends = {}, False, {}
    for name, size in reversed(list(sizes.items())):
        is_vanishing[name] = (size < threshold) & (declines | (size > 0))
        if name in branches:
            end = ends.setdefault(branches[name], size)
            is_vanishing[name] &= on_stream | (
                size < (end if end.shape == size.shape else end.min()) / ratio
            )
        else:
            on_stream = is_vanishing[name].flat[0]
    return is_vanishing


def _classify_units(counts: Any, thresholds: Thresholds) -> dict[str, Any]:
    is_measured = ~counts.unreached & ~counts.nonfinite
    alive = is_measured & ~counts.dead & ~counts.saturated & (counts.kind in ("units", "experts"))
    dormant = alive & (counts.score <= thresholds.dormancy)
    copied = [
        "activity",
        "largest",
        "entropy",
        "load",
        "unreached",
        "nonfinite",
        "dead",
        "saturated",
    ]
    return {name: getattr(counts, name) for name in copied} | {
        "samples": counts.samples.round().astype(np.int64),
        "score": np.where(is_measured, counts.score, np.nan),
        "dormant": dormant,
        "sparse": alive
        & ~dormant
        & (counts.activity <= thresholds.sparsity)
        & (counts.kind == "units"),
    }
