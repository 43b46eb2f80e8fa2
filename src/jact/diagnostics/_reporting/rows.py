"""A report's sites, one layer at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._counting.counts import format_layer_index
from .site import Site

VERDICTS = ("sparse", "dormant", "saturated", "dead", "nonfinite", "unreached")


@dataclass(frozen=True)
class Row:
    """One layer of a site."""

    site: Site
    index: tuple[int, ...]

    @property
    def label(self) -> str:
        return self.site.name + format_layer_index(self.index)

    def mean(self, attribute: str) -> float | None:
        return None if getattr(self.site, attribute) is None else float(self[attribute].mean())

    def __getitem__(self, attribute: str) -> Any:
        return getattr(self.site, attribute)[self.index]


def list_rows(sites: Sequence[Site]) -> list[Row]:
    return [Row(site, index) for site in sites for index in np.ndindex(site.layers)]
