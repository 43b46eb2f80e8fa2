"""`reviving`: an Optax transformation that revives units inside a compiled training loop."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._extras import require
from .._jaxpr.trees import Flattened
from .._sites.patterns import Patterns
from ._analysis import Options, check_fraction
from ._axis_analysis.sites import SiteOptions
from ._revival.in_loop import Reviver
from ._revival.site_table import SiteTable
from ._revive import RevivalWarning
from ._trace_cache import TracedModel, read_nnx_references

if TYPE_CHECKING:
    import optax


def reviving(
    optimizer: "optax.GradientTransformation",
    fn: Callable[[Any, Any], Any],
    init: Callable[[Array], Any],
    batch: Any,
    *,
    key: Array,
    every: int = 1000,
    dormancy: float | None = None,
    replacement_rate: float = 0.0,
    maturity: int = 100,
    through_layer_norm: bool = False,
    include: Patterns = "*",
    exclude: Patterns = (),
    unit_axis: int | Mapping[str, int] | None = None,
) -> "optax.GradientTransformationExtraArgs":
    """Wraps an Optax optimiser so that it revives dead units, under `jit`, `scan` and `vmap`.

    Pass `watch`'s statistics at each step: `tx.update(grads, state, params, stats=stats)`. The
    updates carry the revivals, so this must be the outermost transformation. One step zeroes a
    unit's outgoing weights, and the next draws its incoming weights. A site that is frozen or
    cannot be revived is skipped, with a `RevivalWarning` that gives the reason.

    Args:
        optimizer: The optimiser, with any clipping, schedules, accumulation and freezing inside it.
        fn: `fn(params, batch)`, the function that is watched.
        init: `init(key)` gives fresh parameters.
        batch: An example. Only its shapes matter.
        key: For the fresh parameters.
        every: The period in steps. A unit is revived if it is dead throughout a period.
        dormancy: Also revive units whose ReDo score (arXiv:2302.12902) is at most this.
        replacement_rate: Also replace this fraction of the mature units for each step, those of
            least utility, as continual backpropagation does. Its paper has `every=1`.
        maturity: The steps before a new unit can be replaced that way.
        through_layer_norm: Also revive units next to a layer norm. That changes the outputs.
        include: Shell-style patterns for the names of the sites to revive.
        exclude: Patterns for those to leave out.
        unit_axis: As given to `watch`.

    Returns:
        A transformation whose state is a `RevivingState`.

    Examples:
        >>> import jax, jax.numpy as jnp, optax, jact
        >>> from jact import diagnostics
        >>> def loss(params, x):
        ...     return jnp.sum(jact.relu(x @ params["in"]) @ params["out"])
        >>> def init(key):
        ...     return {"in": jax.random.uniform(key, (1, 2)), "out": jnp.ones((2, 1))}
        >>> x, key = jnp.ones((8, 1)), jax.random.key(0)
        >>> tx = diagnostics.reviving(optax.adam(1e-3), loss, init, x, key=key, every=1)
        >>> params = init(key) | {"in": jnp.array([[1.0, -1.0]])}
        >>> grads, stats = jax.grad(diagnostics.watch(loss), has_aux=True)(params, x)
        >>> updates, state = tx.update(grads, tx.init(params), params, stats=stats)
        >>> int(state.revived)
        1
    """
    optax = require("optax", "diagnostics")
    options = Options("reviving", fn, SiteOptions(include, exclude, unit_axis))
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"reviving: optimizer must be an Optax optimiser, got {type(optimizer).__name__}."
        )
    if not callable(init):
        raise TypeError(f"reviving: init must be a function of a random key, got {init!r:.60}.")
    for name, count, minimum in (("every", every, 1), ("maturity", maturity, 0)):
        if not isinstance(count, Integral) or count < minimum:
            raise ValueError(
                f"reviving: {name} must be an integer >= {minimum}, got {name}={count!r:.60}."
            )
    check_fraction("reviving", "dormancy", dormancy or 0)
    check_fraction("reviving", "replacement_rate", replacement_rate)
    key = checks.check_random_key("reviving", key)
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)

    model = _make_abstract_model(init, key)
    analysis = TracedModel(options, model, batch).analysis
    reviver = Reviver(
        optax.with_extra_args_support(optimizer),
        init,
        SiteTable(analysis, model, through_layer_norm, RevivalWarning),
        key,
        int(every),
        dormancy,
        replacement_rate,
        maturity,
    )
    return optax.GradientTransformationExtraArgs(reviver.init, reviver.update)


def _make_abstract_model(init: Callable[[Array], Any], key: Array) -> Any:
    """Returns `init(key)` with a `ShapeDtypeStruct` in place of each array."""
    flat: list[Flattened] = []

    def get_arrays(key: Array) -> list[Array]:
        flat.append(Flattened(read_nnx_references(init(key))))
        return flat[0].take_arrays()

    shapes = jax.eval_shape(get_arrays, key)
    return flat[0].rebuild(shapes)
