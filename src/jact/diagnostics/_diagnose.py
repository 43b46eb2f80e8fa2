"""`diagnose`: statistics over a data set, turned into a report."""

import collections
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._extras import require
from .._jaxpr.trees import Flattened
from .._sites.patterns import Patterns
from ._analysis import SATURATION, Options
from ._axis_analysis.sites import SiteOptions
from ._counting.counts import DORMANCY
from ._report import Report, RevivalContext
from ._reporting.architecture import describe_architecture
from ._reporting.verdicts import Thresholds, make_sites
from ._revival.unit_parameters import UnitParameterAnalysis
from ._trace_cache import TraceCache, read_reference

# A report stores copies of the first batches, on which `revive` verifies the outputs.
_MAX_STORED_BATCHES, _MAX_STORED_BYTES = 32, 2**24


def diagnose(
    fn: Callable[[Any, Any], Any],
    params: Any,
    batches: Iterable[Any],
    *,
    include: Patterns = "*",
    exclude: Patterns = (),
    mask: Callable[[Any, Any], ArrayLike] | None = None,
    mask_axes: Sequence[int] | None = None,
    unit_axis: int | Mapping[str, int] | None = None,
    saturation: float = SATURATION,
    dormancy: float = DORMANCY,
    sparsity: float = 0.05,
    gradient_ratio: float = 1000.0,
    progress: bool = True,
) -> Report:
    """Runs `fn(params, batch)` on each batch, and gives a verdict on every unit.

    It changes no argument and no reference. State that `fn` writes, such as an NNX model's
    random state, advances from batch to batch in a copy. Memory does not grow with the data.

    Args:
        fn: The model or its loss. A scalar result, or `(loss, aux)`, adds each site's gradient.
        params: Any pytree, or an NNX or Equinox model.
        batches: Any iterable. A model is compiled once for each shape of batch.
        include: Shell-style patterns for the names of the sites to report on.
        exclude: Patterns for those to leave out.
        mask: `mask(params, batch)` is True for each sample that counts.
        mask_axes: The data's axis for each of the mask's, where that is ambiguous.
        unit_axis: The axis of units, or a dict of them by pattern, if it should not be inferred.
        saturation: A derivative below this fraction of the function's maximum is saturated.
        dormancy: A unit whose ReDo score (arXiv:2302.12902) is at most this is dormant.
        sparsity: A live unit that is active on at most this fraction of samples is sparse.
        gradient_ratio: A gradient this many times below or above the last site's is
            vanishing or exploding.
        progress: Show a progress bar, if standard error is a terminal or a notebook.

    Raises:
        ValueError: If there are no batches or no sites.

    Examples:
        >>> import jax.numpy as jnp, jact
        >>> from jact import diagnostics
        >>> params = {"hidden": jnp.array([[0.5, 50.0]])}
        >>> def layer(params, x):
        ...     return jact.tanh(x @ params["hidden"])
        >>> report = diagnostics.diagnose(layer, params, [jnp.ones((8, 1))])
        >>> report.sites[0].saturated.tolist()
        [False, True]
    """
    options = Options(
        "diagnose", fn, SiteOptions(include, exclude, unit_axis, mask_axes), mask, saturation
    )
    thresholds = Thresholds(dormancy, sparsity, gradient_ratio)
    if isinstance(batches, dict | str) or not isinstance(batches, Iterable):
        raise TypeError(
            f"diagnose: batches must be an iterable of batches, got {type(batches).__name__}. "
            "For a single batch, pass [batch]."
        )
    traces, state, models = TraceCache(options), _MutableState(), {}
    stats, gradient_sums, stored_batches, free_bytes = 0, {}, [], _MAX_STORED_BYTES
    for batch in _track_progress(batches) if progress else batches:
        model, operands = traces.prepare(params, batch)
        *totals, new_values = model.measure(state.get_values(operands))
        state.update(operands, new_values)
        # The sums are in float64 on the host, so that counts stay exact.
        batch_stats, gradients = jax.tree.map(lambda x: np.asarray(x, np.float64), totals)
        models[model], stats = None, stats + batch_stats
        gradient_sums = {name: x + gradient_sums.get(name, 0) for name, x in gradients.items()}
        free_bytes -= sum(getattr(x, "nbytes", 0) for x in jax.tree.leaves(batch))
        if not stored_batches or (free_bytes >= 0 and len(stored_batches) < _MAX_STORED_BATCHES):
            stored_batches.append(jax.tree.map(_copy_array, batch))
    if isinstance(stats, int):
        raise ValueError("diagnose: batches is empty. If it is a generator, it may be used up.")

    first = next(iter(models))
    specs, parameters = first.analysis.sites.specs, UnitParameterAnalysis(first.analysis)
    architecture = describe_architecture(first.analysis.graph, specs)
    shapes = {path: np.shape(x) for path, x in Flattened(params).get_arrays_by_path().items()}
    with np.errstate(invalid="ignore"):
        scalars = {key: float(x) for key, x in stats.scalars(dormancy).items()}
        sites = make_sites(
            specs.values(),
            stats,
            gradient_sums,
            architecture.branches,
            thresholds,
            parameters.get_obstacle,
        )
    context = RevivalContext(parameters, traces, stored_batches, shapes)
    return Report(sites, stats.unseen + first.unmeasured, scalars, architecture, context)


class _MutableState:
    """Carries what `fn` writes, such as random state, from one batch to the next.

    The caller's arrays and references never change, so their identity tells whether the next
    batch passes the same state again.
    """

    def __init__(self) -> None:
        self._values: dict[tuple[int, int], tuple[Any, Any]] = {}

    def get_values(self, operands: Sequence[Any]) -> list[Any]:
        pairs = zip(self._get_keys(operands), operands, strict=True)
        return [
            self._values[key][1] if key in self._values else read_reference(x) for key, x in pairs
        ]

    def update(self, operands: Sequence[Any], new_values: Mapping[int, Any]) -> None:
        # Each entry holds its operand, so that no other object can take the operand's `id`.
        keys = self._get_keys(operands)
        self._values = {keys[index]: (operands[index], x) for index, x in new_values.items()}

    def _get_keys(self, operands: Sequence[Any]) -> list[tuple[int, int]]:
        """Returns each operand's `id`, and how many earlier operands are the same object."""
        counters = collections.defaultdict(itertools.count)
        return [(id(x), next(counters[id(x)])) for x in operands]


def _copy_array(x: Any) -> Any:
    """Copies an array, since a loader may reuse its buffer and a training step may donate it."""
    return jnp.copy(x) if isinstance(x, jax.Array) else x.copy() if isinstance(x, np.ndarray) else x


def _track_progress(batches: Iterable[Any]) -> Iterator[Any]:
    console = require("rich.console", "diagnostics").Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return iter(batches)
    track = require("rich.progress", "diagnostics").track
    total = operator.length_hint(batches) or None
    return track(batches, "Diagnosing", total=total, console=console, transient=True)
