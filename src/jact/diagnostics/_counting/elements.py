"""Per-element statistics of a site: activity, saturation and magnitude."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jaxpr.calls import ActivationCall
from .._axis_analysis.site_spec import SiteSpec
from .curve import sample_curve

# An output and a derivative under this are negligible. It shrinks with a small input, a small gated
# value and a shallow function, so that a layer is never dead for being small.
NEGLIGIBLE = 1e-3
# Models mask attention by adding a number below this to a logit.
_MASKED = -1e8


class Elements(NamedTuple):
    """Arrays that broadcast to the site's shape. A softmax's have one entry for each row."""

    active: Array
    saturated: Array | None
    magnitude: Array
    largest: Array
    entropy: Array | None = None


def measure(
    equation: Any,
    spec: SiteSpec,
    operands: Sequence[Any],
    results: Sequence[Array],
    saturation: float,
) -> Elements:
    if not isinstance(equation, ActivationCall):
        return _measure_selector(spec, operands[0], results[-1])
    if spec.kind == "units":
        return _measure_units(equation, spec, operands, results[0], saturation)
    x, *others = equation.align_operands(operands)
    x, p = _upcast(x), _upcast(results[0])
    if spec.kind == "experts":
        return Elements(p > NEGLIGIBLE / np.prod([p.shape[a] for a in spec.row_axes]), None, p, x)
    masks = [mask for mask in others if jnp.issubdtype(jnp.result_type(mask), jnp.bool)]
    return _measure_rows(spec, x, p, masks, results[0].dtype)


def _upcast(x: Any) -> Array:
    return jnp.asarray(x).astype(np.float64 if jnp.result_type(x) == np.float64 else np.float32)


def _measure_units(
    call: ActivationCall, spec: SiteSpec, operands: Sequence[Any], y: Array, saturation: float
) -> Elements:
    def evaluate(x: Array, *others: Array) -> tuple[Array, Array]:
        def activation(x: Array) -> Array:
            return call.bind([x, *others])[0]

        if not any(equation.needs_reverse_mode for equation in call.iter_equations()):
            # For a batch of tangents, jact's derivative is a kernel that fuses with its users.
            along = jax.vmap(lambda dx: jax.jvp(activation, (x,), (dx,)), out_axes=(None, 0))
            y, derivatives = along(jnp.ones_like(x)[None])
            return y, derivatives.squeeze(0)
        y, pull_back = jax.vjp(activation, x)
        return y, pull_back(jnp.ones_like(y))[0]

    x, *parameters = call.align_operands(operands)
    size = abs(_upcast(y))
    # Propagating NaN into the sum avoids a separate pass to count non-finite elements.
    magnitude = jnp.where(jnp.isfinite(x), size, np.nan)
    if not jnp.issubdtype(jnp.result_type(x), jnp.floating):
        return Elements(y != 0, None, magnitude, magnitude)

    value = typical = 1.0
    if call.kind == "gated":
        value = abs(_upcast(parameters[0]))
        parameters[0] = jnp.ones((), jnp.result_type(parameters[0]))
        typical = jnp.minimum(_average_over_units(value, spec), 1)
    shape = sample_curve(evaluate, operands, [_average_over_samples(p, spec) for p in parameters])
    derivative = abs(_upcast(evaluate(*operands)[1]))
    limit = NEGLIGIBLE * jnp.minimum(shape.max_derivative, 1) * typical
    is_off = jnp.maximum(size, derivative) <= limit * jnp.minimum(abs(_upcast(x)), 1)
    active = jnp.where(shape.is_sigmoid, value > NEGLIGIBLE * typical, ~is_off)
    is_flat = (derivative < saturation * shape.max_derivative * value) | (derivative == 0)
    return Elements(
        active, active & is_flat & (shape.has_plateau | shape.is_sigmoid), magnitude, magnitude
    )


def _get_unit_axes(spec: SiteSpec) -> list[int]:
    owners = [axis for axis, parts in enumerate(spec.parts) for _ in parts]
    return sorted({owners[a] for a in spec.unit_axes})


def _average_over_units(value: Array, spec: SiteSpec) -> Array:
    if not value.ndim:
        return value
    return jnp.where(value < np.inf, value, 0).mean(_get_unit_axes(spec), keepdims=True)


def _average_over_samples(parameter: Any, spec: SiteSpec) -> Any:
    """A parameter that also changes from sample to sample counts as its mean over them."""
    if not jnp.ndim(parameter) or jnp.issubdtype(parameter.dtype, jax.dtypes.prng_key):
        return parameter
    units = _get_unit_axes(spec)
    samples = [a for a, n in enumerate(parameter.shape) if n > 1 and a not in units]
    if not samples:
        return parameter
    return jnp.mean(parameter, samples, keepdims=True).astype(parameter.dtype)


def _measure_selector(spec: SiteSpec, scores: Array, indices: Array) -> Elements:
    (axis,) = spec.row_axes
    indices = indices if indices.ndim == scores.ndim else jnp.expand_dims(indices, axis)
    experts = lax.broadcasted_iota(
        indices.dtype, (*[n if a == axis else 1 for a, n in enumerate(scores.shape)], 1), axis
    )
    chosen = (jnp.swapaxes(indices[..., None], axis, -1) == experts).any(-1)
    return Elements(
        chosen, None, jnp.where(jnp.isnan(scores), np.nan, _upcast(chosen)), _upcast(scores)
    )


def _measure_rows(
    spec: SiteSpec, x: Array, p: Array, masks: Sequence[Array], dtype: Any
) -> Elements:
    axes = spec.row_axes
    x = jnp.broadcast_to(jnp.where(masks[0], x, -np.inf) if masks else x, p.shape)
    entropy = -(p * jnp.log(jnp.maximum(p, np.finfo(np.float32).tiny))).sum(axes, keepdims=True)
    visible = x > max(_MASKED, float(jnp.finfo(dtype).min) / 2)
    has_choice = _upcast(visible).sum(axes, keepdims=True) > 1
    return Elements(has_choice, None, 1 + 0 * entropy, x.max(axes, keepdims=True), entropy)
