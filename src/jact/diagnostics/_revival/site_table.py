"""The sites that `reviving` revives, and the checks of its arguments against them."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._analysis import ModelAnalysis
from .._stats import Stats
from .frozen import exclude_frozen, find_frozen_paths
from .optimizer import TrainedSubtree, match_params
from .traversal import RevivalError
from .unit_parameters import UnitParameterAnalysis, UnitParameterMap


class SiteTable:
    """The revivable sites of a model. It warns once, with `category`, of each other site.

    Attributes:
        maps: The units of each site or pool of sites, in the order of `RevivingState.sums`.
        unit_count: The total number of units in `maps`.
        irregular_paths: The parameters that have a penalty other than an L1 or L2 norm.
    """

    def __init__(
        self,
        analysis: ModelAnalysis,
        model: Any,
        through_layer_norm: bool,
        category: type[Warning],
    ) -> None:
        self._model, self._names, self._category = model, analysis.sites.names, category
        self._parameters = UnitParameterAnalysis(analysis)
        self._warnings: set[str] = set()
        for description in analysis.unseen:
            self._warn(f"cannot see {description}.")
        names = [spec.name for spec in analysis.sites.specs.values() if spec.kind == "units"]
        maps = filter(None, (self._find_map(name, through_layer_norm) for name in names))
        self.maps = list({unit_map.site_names: unit_map for unit_map in maps}.values())
        self.unit_count = sum(unit_map.unit_count for unit_map in self.maps)
        self.irregular_paths = self._parameters.irregular_penalty_paths

    def _find_map(self, name: str, through_layer_norm: bool) -> UnitParameterMap | None:
        try:
            return self._parameters.get_map(name)
        except RevivalError as error:
            reason = error
        try:
            unit_map = self._parameters.get_map(name, through_layer_norm=True)
        except RevivalError as error:
            return self._skip(name, error if through_layer_norm else reason)
        if through_layer_norm:
            return unit_map
        return self._skip(name, reason, "Pass through_layer_norm=True, or exclude it.")

    def _skip(self, name: str, reason: RevivalError, remedy: str = "Exclude it.") -> None:
        self._warn(f"cannot revive {name}, because {reason}. {remedy}")

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            prefixes = (__file__.rpartition("_revival")[0],)
            warnings.warn(f"reviving: {message}", self._category, skip_file_prefixes=prefixes)

    def match_params(self, params: Any) -> TrainedSubtree:
        return match_params(self._model, params)

    def get_trainable_maps(
        self, optimizer: Any, trained: TrainedSubtree, extra_args: Mapping[str, Any]
    ) -> dict[int, UnitParameterMap]:
        """Returns the maps that have no frozen weight, by their index in `maps`."""
        frozen, trainable = find_frozen_paths(optimizer, trained, extra_args), {}
        for index, unit_map in enumerate(self.maps):
            try:
                self._parameters.check_differentiated(unit_map)
                trainable[index] = exclude_frozen(self._parameters, unit_map, trained.paths, frozen)
            except RevivalError as error:
                self._skip(", ".join(unit_map.site_names), error)
        return trainable

    def split_units(self, x: Array) -> list[Array]:
        """Splits the last axis of `x`, which has an entry for every unit, by site."""
        return jnp.split(x, np.cumsum([m.unit_count for m in self.maps[:-1]], dtype=int), -1)

    def check_stats(self, stats: Stats) -> None:
        remedy = "Give reviving the same function as watch, with the same options."
        if unknown := [name for name in stats if name not in self._names]:
            raise ValueError(
                f"reviving: stats has the sites {unknown}, but fn has only {self._names}. {remedy}"
            )
        for unit_map in self.maps:
            for name in unit_map.site_names:
                if name not in stats or stats[name].samples.size != unit_map.unit_count:
                    shapes = {name: counts.samples.shape for name, counts in stats.items()}
                    raise ValueError(
                        f"reviving: stats has no site {name} with {unit_map.unit_count} units. "
                        f"It has {shapes}. {remedy}"
                    )
