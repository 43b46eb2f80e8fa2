"""The `init` and `update` of `reviving`.

A revival takes two steps. The last step of a period selects the dead units and zeroes their
outgoing weights, which is harmless even if the update is applied only in part. The next step
draws new incoming weights, but only for units whose outgoing weights it finds to be zero.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jaxpr.control_flow import replicate
from ..._jaxpr.trees import Flattened
from .._counting.counts import Counts
from .._stats import Stats
from . import composition, weights
from .optimizer import StateReset, TrainedSubtree
from .site_table import SiteTable
from .unit_parameters import UnitParameterMap
from .utility import Utilities
from .vetoes import StepEvidence

# The rows of `RevivingState.sums`.
_SAMPLES, _ACTIVE, _MAGNITUDE = range(3)
# Status codes take the place of a unit's sample count, so that existing checkpoints keep their
# structure. They are so large that adding a count leaves them unchanged.
# Pending: an update that zeroes the unit's outgoing weights has just been returned.
_PENDING = -(2.0**100)
# Blocked: that update was not applied exactly. Repeating it could make the weights diverge.
_BLOCKED = -(2.0**101)


class RevivingState(NamedTuple):
    """The state of `reviving`.

    Attributes:
        inner_state: The state of the wrapped optimiser.
        step: The number of steps since units were last selected.
        revived: The total number of units revived. A unit counts from the step that selects it.
        key: The data of the random key for the next fresh weights.
        sums: Each unit's samples, active samples and, if needed, sum of |output| in those steps.
        utilities: Continual backpropagation's state for each site, if it is enabled.
    """

    inner_state: Any
    step: Array
    revived: Array
    key: Array
    sums: Array
    utilities: tuple[Utilities, ...]

    @property
    def blocked(self) -> Array:
        """The number of dead units that are skipped because an update was not applied exactly."""
        return (self.sums[..., _SAMPLES, :] == _BLOCKED).sum(-1)


type _Carry = tuple[list[Array], RevivingState]


@dataclass(frozen=True)
class Reviver:
    """The options of `reviving`. `make_fresh(key)` returns a newly initialised model."""

    optimizer: Any
    make_fresh: Callable[[Array], Any]
    sites: SiteTable
    key: Array
    every: int
    dormancy: float | None
    replacement_rate: float
    maturity: int

    def init(self, params: Any) -> RevivingState:
        # Raises now, not at the first revival, if the optimiser's state cannot be reset.
        StateReset("reviving", self.optimizer, self.sites.match_params(params))
        # Runs that share a transformation under `vmap` differ only in their weights.
        total = sum(jnp.sum(x, dtype=np.float32) for x in jax.tree.leaves(params))
        key = jax.random.fold_in(self.key, lax.bitcast_convert_type(total, np.uint32))
        fields = (
            jnp.zeros((), np.int32),
            jnp.zeros((), np.int32),
            jax.random.key_data(key),
            jnp.zeros((3, self.sites.unit_count), np.float32),
            tuple(Utilities.make_zeros(*m.shape) for m in self.sites.maps if self.replacement_rate),
        )
        fields = composition.cast_to_varying(fields, composition.get_varying_axes(params))
        return RevivingState(self.optimizer.init(params), *fields)

    def update(
        self,
        grads: Any,
        state: RevivingState,
        params: Any = None,
        *,
        stats: Any = None,
        **extra_args: Any,
    ) -> tuple[Any, RevivingState]:
        composition.check_outermost(state)
        if params is None or not isinstance(stats, Stats):
            raise TypeError(
                "reviving: update needs the parameters and watch's statistics. "
                "Write tx.update(grads, state, params, stats=stats)."
            )
        self.sites.check_stats(stats)
        if state.sums.shape != (3, self.sites.unit_count):
            raise ValueError(
                f"reviving: state.sums has shape {state.sums.shape}, but these sites need "
                f"{(3, self.sites.unit_count)}. To keep a state that was saved for other sites, "
                "write tx.init(params)._replace(inner_state=saved.inner_state)."
            )
        updates, inner_state = self.optimizer.update(grads, state.inner_state, params, **extra_args)
        state = state._replace(inner_state=inner_state, step=state.step + 1)
        trained = self.sites.match_params(params)
        if not (maps := self.sites.get_trainable_maps(self.optimizer, trained, extra_args)):
            return updates, state._replace(step=state.step % self.every)

        if axes := composition.get_varying_axes(stats) - composition.get_varying_axes(params):
            stats = stats.psum(tuple(axes))
        step = _Step(self, trained, maps, params, grads)
        leaves, structure = jax.tree.flatten(updates)
        leaves, state = step.revive_units(leaves, step.accumulate_stats(state, stats))
        return structure.unflatten(leaves), state


class _Step:
    """One call of `update`. `maps` has the sites that are not frozen, by their index."""

    def __init__(
        self,
        reviver: Reviver,
        trained: TrainedSubtree,
        maps: dict[int, UnitParameterMap],
        params: Any,
        grads: Any,
    ) -> None:
        self._reviver, self._sites = reviver, reviver.sites
        self._trained, self._maps = trained, maps
        self._params = dict(zip(trained.paths, jax.tree.leaves(params), strict=True))
        self._evidence = StepEvidence(self._params, self._get_floats(jax.tree.leaves(grads)))

    def _get_floats(self, leaves: Sequence[Array]) -> dict[Any, Array]:
        pairs = zip(self._trained.paths, leaves, strict=True)
        return {path: x for path, x in pairs if jnp.issubdtype(x.dtype, jnp.floating)}

    def _join_sites(self, get_flags: Callable[[int, UnitParameterMap], Any]) -> Array:
        """Returns a boolean for every unit of every site, which is False in a frozen site."""
        return jnp.concatenate([
            jnp.broadcast_to(k in self._maps and get_flags(k, self._maps[k]), m.unit_count)
            for k, m in enumerate(self._sites.maps)
        ])  # fmt: skip

    def _make_masks(self, selected: Array) -> weights.Masks:
        by_site = self._sites.split_units(selected)
        return weights.make_masks((m, by_site[k]) for k, m in self._maps.items())

    def accumulate_stats(self, state: RevivingState, stats: Stats) -> RevivingState:
        """Adds this step to the sums. A unit that is vetoed counts as active."""

        def pool(unit_map: UnitParameterMap, field: str, combine: Callable = jnp.add) -> Array:
            arrays = (replicate(getattr(stats[name], field)) for name in unit_map.site_names)
            return functools.reduce(combine, (x.astype(np.float32).ravel() for x in arrays))

        rows = [
            jnp.concatenate([pool(unit_map, field) for unit_map in self._sites.maps])
            for field in ("samples", "active", "magnitude")
        ]
        # A sum that nothing reads is compiled away, which saves a pass over the site.
        if self._reviver.dormancy is None and not self._reviver.replacement_rate:
            rows[_MAGNITUDE] = jnp.zeros_like(rows[_SAMPLES])
        sums = state.sums + jnp.stack(rows)

        is_inactive = (sums[_ACTIVE] == 0) & (sums[_SAMPLES] >= 0)
        largest = {k: pool(m, "largest", jnp.maximum) for k, m in self._maps.items()}
        # A unit before a layer norm has a gradient even when it is dead.
        may_veto = self._join_sites(
            lambda k, m: not m.crosses_layer_norm and self._evidence.may_veto(m, largest[k])
        )

        def add_vetoes(sums: Array) -> Array:
            by_site, irregular = self._sites.split_units(is_inactive), self._sites.irregular_paths
            is_vetoed = self._join_sites(
                lambda k, m: (
                    not m.crosses_layer_norm
                    and self._evidence.find_vetoes(m, largest[k], by_site[k], irregular)
                )
            )
            return sums.at[_ACTIVE].add((is_vetoed & is_inactive).astype(np.float32))

        return state._replace(sums=_run_if((is_inactive & may_veto).any(), add_vetoes, sums))

    def revive_units(self, updates: list[Array], state: RevivingState) -> _Carry:
        """Adds the first step of new revivals, and the second step of pending ones."""

        def revive(carry: _Carry) -> _Carry:
            zero_outgoing = functools.partial(self._zero_outgoing, self._get_floats(carry[0]))
            carry = _run_if((carry[1].sums[_SAMPLES] == _PENDING).any(), self._redraw, carry)
            return _run_if(carry[1].step >= self._reviver.every, zero_outgoing, carry)

        # In a narrower dtype than its parameter, an update could not cancel it exactly.
        updates = [
            update.astype(x.dtype) if update.dtype.itemsize < x.dtype.itemsize else update
            for update, x in zip(updates, self._params.values(), strict=True)
        ]
        is_due = (state.step == 1) | (state.step >= self._reviver.every)
        return _run_if(is_due, revive, (updates, state))

    def _zero_outgoing(self, optimizer_updates: dict[Any, Array], carry: _Carry) -> _Carry:
        updates, state = carry
        is_active = self._sites.split_units(state.sums[_ACTIVE] > 0)
        is_stalled = self._join_sites(
            lambda k, m: self._evidence.is_stalled(m, optimizer_updates, is_active[k].any())
        )
        # Everything that the selection depends on is pooled, so that replicas agree on it.
        sums = composition.sum_over_replicas(
            jnp.vstack([jnp.maximum(state.sums, 0), is_stalled.astype(np.float32)]),
            (self._params[path] for m in self._maps.values() for path in m.outgoing),
        )
        by_site, utilities = self._sites.split_units(sums), list(state.utilities)

        def select(k: int, unit_map: UnitParameterMap) -> Array:
            samples, active, magnitude, stalls = by_site[k].reshape(4, *unit_map.shape)
            counts = Counts(samples, active, samples, magnitude, magnitude)
            reviver, selected = self._reviver, counts.dead
            if reviver.dormancy is not None:
                selected |= counts.dormant(reviver.dormancy)
            if reviver.replacement_rate:
                norms = weights.compute_l1_norms(unit_map.outgoing, self._params, samples.size)
                contribution = magnitude / samples.clip(1) * norms.reshape(unit_map.shape)
                least_useful, utilities[k] = utilities[k].select_units(
                    contribution, reviver.every, reviver.replacement_rate, reviver.maturity
                )
                selected |= least_useful & (samples > 0)
            selected &= stalls == 0
            if reviver.replacement_rate:
                utilities[k] = utilities[k].reset_units(selected)
            return selected.ravel()

        selected = self._join_sites(select)
        masks = self._make_masks(selected).outgoing
        updates = [
            weights.replace_entries(update, masks[path], -x) if path in masks else update
            for update, (path, x) in zip(updates, self._params.items(), strict=True)
        ]
        is_blocked = (state.sums[_SAMPLES] == _BLOCKED) & (sums[_ACTIVE] == 0)
        status = jnp.where(selected, _PENDING, jnp.where(is_blocked, _BLOCKED, 0))
        return updates, state._replace(
            step=jnp.zeros_like(state.step),
            revived=state.revived + selected.sum(dtype=np.int32),
            sums=jnp.zeros_like(state.sums).at[_SAMPLES].set(status),
            utilities=tuple(utilities),
        )

    def _redraw(self, carry: _Carry) -> _Carry:
        (updates, state), reviver, params = carry, self._reviver, self._params
        is_pending = state.sums[_SAMPLES] == _PENDING
        is_zeroed = self._join_sites(
            lambda _, m: weights.compute_l1_norms(m.outgoing, params, m.unit_count) == 0
        )
        masks = self._make_masks(is_pending & is_zeroed)
        key = jax.random.wrap_key_data(state.key, impl=jax.random.key_impl(reviver.key))
        key, draw_key = jax.random.split(key)
        pairs = zip(params.items(), updates, strict=True)
        stepped = {path: (x + update.astype(x.dtype)) for (path, x), update in pairs}
        fresh = Flattened(reviver.make_fresh(draw_key)).get_arrays_by_path()
        targets = weights.reset_weights(stepped, fresh, masks)

        def step_to_target(path: Any, target: Array, update: Array) -> Array:
            if path not in masks.incoming and path not in masks.outgoing:
                return update
            mask = masks.incoming.get(path, False) | masks.outgoing.get(path, False)
            difference = target.astype(update.dtype) - params[path].astype(update.dtype)
            return weights.replace_entries(update, mask, difference)

        reset_state = StateReset("reviving", reviver.optimizer, self._trained)
        status = jnp.where(is_pending, jnp.where(is_zeroed, 0, _BLOCKED), state.sums[_SAMPLES])
        return list(map(step_to_target, params, targets, updates)), state._replace(
            inner_state=reset_state(state.inner_state, targets, masks),
            revived=state.revived - (is_pending & ~is_zeroed).sum(dtype=np.int32),
            key=jax.random.key_data(key),
            sums=jnp.where(is_pending[None], 0, state.sums).at[_SAMPLES].set(status),
        )


def _run_if[Carry](predicate: Array, function: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """Like `lax.cond`, but under `vmap` it skips `function` unless some predicate is True."""
    return lax.while_loop(
        lambda state: state[0],
        lambda state: (jnp.zeros_like(state[0]), function(state[1])),
        (predicate, carry),
    )[1]
