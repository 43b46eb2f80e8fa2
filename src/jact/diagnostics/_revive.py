"""`revive`: new weights for the dead units of a report."""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike

from .._jaxpr.trees import Flattened, Path, format_path
from ._report import Report, RevivalContext
from ._reporting.site import Site
from ._revival import check, weights
from ._revival.frozen import exclude_frozen, find_frozen_paths
from ._revival.optimizer import StateReset, TrainedSubtree, match_state
from ._revival.traversal import RevivalError
from ._revival.unit_parameters import UnitParameterMap
from ._trace_cache import TracedModel, read_nnx_references, read_reference

# Stand-ins for the extra arguments that some Optax optimisers require and others reject.
_EXTRA_ARGS = {}, {"value": 1.0}, {"grad_fn": lambda params, _: params}


class RevivalWarning(UserWarning):
    """A site has units to revive, but is left as it is."""


def revive[Params](
    report: Report,
    params: Params,
    fresh: Params,
    *,
    optimizer: Any = None,
    opt_state: Any = None,
    units: Callable[[Site], ArrayLike] = lambda site: site.dead,
    batches: Iterable[Any] | None = None,
) -> tuple[Params, Any]:
    """Gives dead units new incoming weights, and zero outgoing ones.

    It runs the model to check that the outputs stay the same: to rounding if the units gave
    exact zeros, and else within 0.1% of the largest. A unit that several calls share must be dead
    in all of them. A site is skipped, with a `RevivalWarning` that gives the reason, if it fails
    that check, is frozen, or has weights that cannot be identified. No argument is changed.

    Args:
        report: From `diagnose` on these parameters.
        params: What was given to `diagnose`.
        fresh: The same model, newly initialised.
        optimizer: The Optax optimiser, whose frozen parameters stay unchanged.
        opt_state: Its state. Only the entries of the replaced weights change.
        units: Takes a site and returns True for each unit to revive. Replacing units that
            are not dead, as `lambda site: site.dead | site.dormant` does, changes the outputs.
        batches: The data to check on. The default is the start of what was diagnosed: the
            first batch, and further ones up to 32 batches or 16 MiB.

    Returns:
        The new parameters, and the new optimiser state or None.

    Raises:
        ValueError: If the optimiser's state holds arrays that jact cannot reset.

    Examples:
        >>> import jax.numpy as jnp, jact
        >>> from jact import diagnostics
        >>> def model(params, x):
        ...     return jact.relu(x @ params["in"]) @ params["out"]
        >>> params = {"in": jnp.array([[1.0, -1.0]]), "out": jnp.ones((2, 1))}
        >>> fresh = {"in": jnp.array([[0.25, 0.5]]), "out": jnp.ones((2, 1))}
        >>> report = diagnostics.diagnose(model, params, [jnp.ones((8, 1))])
        >>> params, _ = diagnostics.revive(report, params, fresh)
        >>> params["in"].tolist(), params["out"].tolist()
        ([[1.0, 0.5]], [[1.0], [0.0]])
    """
    if not isinstance(report, Report):
        raise TypeError(f"revive: report must come from diagnose, got {type(report).__name__}.")
    if (optimizer is None) != (opt_state is None):
        raise TypeError("revive: pass optimizer and opt_state together, or neither.")
    if optimizer is not None and not hasattr(optimizer, "init"):
        raise TypeError(
            f"revive: optimizer must be an Optax optimiser, got {type(optimizer).__name__}. "
            "For an nnx.Optimizer, pass its tx and its opt_state."
        )
    if (context := report._evidence) is None:
        raise ValueError(
            "revive: a pickled or copied report cannot run its model. Call diagnose again."
        )
    flat = Flattened(params)
    if any(isinstance(x, Tracer) for x in flat.arrays):
        raise TypeError(
            "revive: it runs the model, so it cannot be traced. Under jit, use "
            "diagnostics.reviving."
        )
    old, new = (
        {path: read_reference(x) for path, x in tree.get_arrays_by_path().items()}
        for tree in (flat, Flattened(fresh))
    )
    _check_shapes("params", old, context)
    _check_shapes("fresh", new, context)
    trained_paths, frozen_paths, reset_state = list(old), set(), None
    if optimizer is not None:
        trained = match_state(optimizer, opt_state, read_nnx_references(params))
        reset_state, trained_paths = StateReset("revive", optimizer, trained), trained.paths
        frozen_paths = _find_frozen_paths(optimizer, trained)

    def apply_masks(masks: weights.Masks) -> Params:
        pairs = zip(flat.arrays, weights.reset_weights(old, new, masks), strict=True)
        return flat.rebuild([jax.new_ref(y) if isinstance(x, jax.Ref) else y for x, y in pairs])

    selected = {site.name: _select_units(units, site) for site in report.sites}
    selections, reasons = {}, {}
    for name in (name for name, mask in selected.items() if mask.any()):
        try:
            unit_map = context.parameters.get_map(name)
            context.parameters.check_differentiated(unit_map)
            unit_map = exclude_frozen(context.parameters, unit_map, trained_paths, frozen_paths)
        except RevivalError as error:
            reasons[name] = str(error)
        else:
            selections[unit_map.site_names] = _pool_selection(report, unit_map, selected)
    errors = _OutputCheck(context, batches, params, apply_masks).find_errors(selections.values())
    for names, error in errors.items():
        reasons[", ".join(names)] = f"reviving it moves the outputs by {100 * error:,.2f}%"
    for name, reason in reasons.items():
        warnings.warn(
            f"revive: left {name} as it was, because {reason}.", RevivalWarning, stacklevel=2
        )

    accepted = (s for names, s in selections.items() if names not in errors)
    masks = weights.make_masks((s.unit_map, s.selected) for s in accepted)
    revived = apply_masks(masks)
    if reset_state is None:
        return revived, None
    arrays = Flattened(revived).get_arrays_by_path()
    return revived, reset_state(
        opt_state, [read_reference(arrays[p]) for p in trained_paths], masks
    )


def _find_frozen_paths(optimizer: Any, trained: TrainedSubtree) -> set[Path]:
    errors = []
    for extra_args in _EXTRA_ARGS:
        try:
            return find_frozen_paths(optimizer, trained, extra_args)
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise TypeError(
        "revive: cannot trace optimizer.update(grads, opt_state, params) to find the frozen "
        "parameters. If it needs other arguments, pass an optimiser whose update has them bound."
    ) from errors[0]


class _Selection(NamedTuple):
    """The units to revive. `dead` are those of them that must not change the outputs."""

    unit_map: UnitParameterMap
    selected: np.ndarray
    dead: np.ndarray
    is_exact: bool


def _pool_selection(
    report: Report, unit_map: UnitParameterMap, selected: Mapping[str, np.ndarray]
) -> _Selection:
    """Selects a unit only if it is selected at every site that computes it."""
    sites = [report[name] for name in unit_map.site_names]
    pooled = np.all([selected[site.name].ravel() for site in sites], 0)
    dead = pooled & np.all([site.dead.ravel() for site in sites], 0)
    is_exact = not any(site.largest.ravel()[dead].any() for site in sites)
    return _Selection(unit_map, pooled, dead, is_exact)


class _OutputCheck:
    """Revives the dead units among those selected, and compares the model's outputs."""

    def __init__(
        self, context: RevivalContext, batches: Any, params: Any, apply_masks: Callable
    ) -> None:
        self._traces, self._params, self._apply_masks = context.traces, params, apply_masks
        if isinstance(batches, dict | str):
            raise TypeError(
                "revive: batches must be an iterable of batches. For a single batch, pass [batch]."
            )
        self._batches = context.batches if batches is None else list(batches)
        if not self._batches:
            raise ValueError("revive: batches is empty. If it is a generator, it may be used up.")
        self._compiled: dict[TracedModel, Callable] = {}

    def find_errors(self, selections: Iterable[_Selection]) -> dict[tuple[str, ...], float]:
        """Returns the relative output error of each selection that must be left out."""
        errors: dict[tuple[str, ...], float] = {}

        def accept(accepted: list[_Selection], trial: list[_Selection]) -> list[_Selection]:
            """Adds the selections of `trial` that pass, and bisects it to find the others."""
            if not trial or (error := self._compute_error([*accepted, *trial])) is None:
                return [*accepted, *trial]
            if len(trial) == 1:
                errors[trial[0].unit_map.site_names] = error
                return accepted
            half = len(trial) // 2
            return accept(accept(accepted, trial[:half]), trial[half:])

        accept([], [selection for selection in selections if selection.dead.any()])
        return errors

    def _compute_error(self, selections: Sequence[_Selection]) -> float | None:
        revived = self._apply_masks(weights.make_masks((s.unit_map, s.dead) for s in selections))
        skipped = frozenset().union(*(s.unit_map.changed_outputs for s in selections))
        is_exact = all(selection.is_exact for selection in selections)
        for batch in self._batches:
            (before, masks), (after, _) = (
                self._run_model(p, batch) for p in (self._params, revived)
            )
            error = check.compute_output_error(before, after, masks, skipped, is_exact=is_exact)
            if error is not None:
                return error
        return None

    def _run_model(self, params: Any, batch: Any) -> tuple[list[Any], list[Any]]:
        model, operands = self._traces.prepare(params, batch)
        values = list(map(read_reference, operands))
        if model not in self._compiled:
            evaluate = functools.partial(check.evaluate_outputs, model.analysis)
            self._compiled[model] = model.compile(evaluate, values)
        return self._compiled[model](values)


def _select_units(units: Callable[[Site], ArrayLike], site: Site) -> np.ndarray:
    selected = np.asarray(units(site))
    if selected.dtype != bool or selected.shape not in ((), site.dead.shape):
        raise ValueError(
            f"revive: units must return booleans of shape {site.dead.shape} for {site.name}, "
            f"got {selected.dtype} of shape {selected.shape}."
        )
    return np.broadcast_to(selected, site.dead.shape)


def _check_shapes(argument: str, arrays: Mapping[Path, Any], context: RevivalContext) -> None:
    for path, shape in context.shapes.items():
        if path not in arrays or np.shape(arrays[path]) != shape:
            actual = f"shape {np.shape(arrays[path])}" if path in arrays else "nothing"
            raise ValueError(
                f"revive: {argument} must match the diagnosed model, which has shape {shape} "
                f"at {format_path(path)!r}, but it has {actual} there."
            )
