"""Aligning a mask with each site's samples, by the origins of their axes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._sites import sub_axes
from ..._sites.axis_state import AxisState
from ..._sites.graph import GraphValue
from ..._sites.propagation import AxisAnalysis
from ..._sites.sub_axes import Alignment, Axes, Origin, SubAxis
from .placement import Index, Placement, Term, UnsupportedSiteError, iter_sample_axes


class _Part(NamedTuple):
    """A sub-axis of the mask: its index among all sub-axes, and the mask axis that contains it."""

    number: int
    axis: int
    sub_axis: SubAxis


class _Dimension(NamedTuple):
    """The mask's sub-axes that originate from one data axis, from major to minor.

    `origin` is that axis, or None if it reaches no site.
    """

    origin: Origin | None
    parts: Sequence[_Part]

    @property
    def size(self) -> int:
        return sub_axes.get_size(part.sub_axis for part in self.parts)


class Mask:
    """A mask, with each of its axes matched to an axis of the data.

    The match follows the program: through `tokens != 0`, say, or through the product of the mask
    and a loss. Without such a link, the axes are matched by size, if that is unambiguous.
    """

    def __init__(
        self,
        value: GraphValue,
        axis_states: AxisAnalysis,
        sites: Sequence[AxisState],
        data: Sequence[GraphValue],
        data_axes: Sequence[int] | None,
    ) -> None:
        if data_axes is not None and len(data_axes) != len(value.shape):
            raise ValueError(
                f"mask_axes={data_axes} needs an entry for each axis of the mask, which has "
                f"shape {value.shape}."
            )
        self._shape, self._find_root = value.shape, axis_states.union_find.find
        self._data, self._data_axes = data, data_axes
        self._reached = {
            self._get_origin(f) for site in sites for f, _ in iter_sample_axes(site)
        } - {None}
        matches = self._match_dimensions(axis_states[value].axes)
        self._dimensions = self._match_flattened() if matches is None else matches

    def _get_origin(self, sub_axis: SubAxis) -> Origin | None:
        return sub_axis.origin and self._find_root(sub_axis.origin)

    def _match_dimensions(self, axes: Axes) -> list[_Dimension] | None:
        groups: dict[Any, list[_Part]] = {}
        for k, (a, sub_axis) in enumerate((a, f) for a, axis in enumerate(axes) for f in axis):
            groups.setdefault(self._get_origin(sub_axis) or k, []).append(_Part(k, a, sub_axis))
        matches = [
            _Dimension(key if key in self._reached else None, sorted(parts, key=_get_stride_order))
            for key, parts in groups.items()
        ]
        free = self._reached - {dimension.origin for dimension in matches}
        options = ([d.origin] if d.origin else self._list_candidates(d, free) for d in matches)
        assignments = [r for r in itertools.product(*options) if _are_distinct(r)]
        if len(assignments) > 1:
            raise ValueError(
                f"A mask of shape {self._shape} fits the data in more than one way. Compute it "
                "from the model's input, or pass mask_axes with the data's axis for each of the "
                "mask's, such as (0, 1)."
            )
        if not assignments or (matches and not any(assignments[0])):
            return None
        return [
            d._replace(origin=origin) for d, origin in zip(matches, assignments[0], strict=True)
        ]

    def _list_candidates(self, dimension: _Dimension, free: set) -> list[Origin | None]:
        """Returns the data axes that match this mask axis by size. None is one that no site has."""
        _, axis, sub_axis = dimension.parts[0]
        same_size = [
            (self._find_root(Origin(value, a)), len(value.shape) > len(self._shape))
            for value in self._data
            for a, size in enumerate(value.shape)
            if size == dimension.size and (self._data_axes is None or a == self._data_axes[axis])
        ]
        if (self._get_origin(sub_axis), True) in same_size:
            return [None]  # It is an axis of the model's input, and is pooled before any site.
        return [o for o in dict(same_size) if o in free] or [None] * bool(same_size)

    def _match_flattened(self) -> list[_Dimension]:
        """Matches a mask that is flattened where the data is not, or the reverse."""
        assignments = {
            tuple((self._find_root(Origin(v, a)), n) for a, n in enumerate(v.shape[:k]) if n > 1)
            for v in self._data
            for k in range(1, len(v.shape) + 1)
            if math.prod(v.shape[:k]) == math.prod(self._shape) and 1 in (k, len(self._shape))
        }
        assignments = {r for r in assignments if all(origin in self._reached for origin, _ in r)}
        if len(assignments) != 1:
            raise ValueError(
                f"A mask of shape {self._shape} does not fit the data, which has shapes "
                f"{[v.shape for v in self._data]}. Give the mask one entry for each sample."
            )
        return [
            _Dimension(o, [_Part(k, k, SubAxis(n))]) for k, (o, n) in enumerate(assignments.pop())
        ]

    def make_placement(self, name: str, site: AxisState, ignored: Sequence[int] = ()) -> Placement:
        """The placement at one site. `ignored` are axes that are neither samples nor units."""
        indices, sample_axes = [], list(iter_sample_axes(site, ignored))
        for dimension in self._dimensions:
            matches = [
                pair
                for pair in sample_axes
                if pair[0].origin and self._get_origin(pair[0]) == dimension.origin
            ]
            indices.append(self._make_index(name, dimension, matches) if matches else None)
        if indices and not any(indices):
            raise UnsupportedSiteError("no axis of the mask maps to an axis of this site")
        parts = [part for dimension in self._dimensions for part in dimension.parts]
        sizes = [part.sub_axis.size for part in sorted(parts, key=lambda part: part.number)]
        merged = [dimension.size for dimension in self._dimensions]
        return Placement(sizes, [part.number for part in parts], merged, indices)

    def _make_index(
        self, name: str, dimension: _Dimension, matches: list[tuple[SubAxis, Term]]
    ) -> Index:
        mask_axes, site_axes = (
            [part.sub_axis for part in dimension.parts],
            [sub_axis for sub_axis, _ in matches],
        )
        terms, order = [term for _, term in matches], max(f.order for f in (*mask_axes, *site_axes))
        steps = [abs(term.step) for term in terms]
        if len(set(steps)) < len(steps):
            raise UnsupportedSiteError("one axis of the mask maps to several of its axes")
        if sub_axes.get_size(site_axes) == dimension.size and order != Alignment.PERMUTED:
            # The sizes are equal: align by index and ignore offsets (labels = tokens[1:]).
            unit = min(steps) if mask_axes[-1].step > 0 else -min(steps)
            terms = [term._replace(step=term.step // unit) for term in terms]
            return Index(-_get_index_range(terms)[0], terms)
        if order != Alignment.EXACT:
            raise UnsupportedSiteError(
                "the mask cannot be applied to samples that are pooled or reordered"
            )
        start = sum(f.start for f in site_axes) - sum(f.start for f in mask_axes)
        low, high = _get_index_range(terms)
        if mask_axes[-1].step != 1 or start + low < 0 or start + high >= dimension.size:
            raise ValueError(
                f"A mask of shape {self._shape} does not fit {name}, which has samples that it "
                "does not cover. Give the mask one entry for each sample, or exclude the site."
            )
        return Index(start, terms)


def _get_stride_order(part: _Part) -> int:
    return -abs(part.sub_axis.step)


def _are_distinct(origins: Sequence[Origin | None]) -> bool:
    known = [origin for origin in origins if origin]
    return len(set(known)) == len(known)


def _get_index_range(terms: Sequence[Term]) -> tuple[int, int]:
    """Returns the minimum and the maximum of the sum of the terms."""
    ends = [term.step * (term.size - 1) for term in terms]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)
