"""Evidence, beyond the statistics, that a unit must not be revived in a training loop.

The gradient that reaches the optimiser covers every microbatch, replica and call, even if the
statistics do not. The outgoing weights tell how far a unit with small outputs moves the next layer.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jaxpr.trees import Path
from .._counting.elements import NEGLIGIBLE
from .check import OUTPUT_TOLERANCE
from .labels import Labels
from .unit_parameters import UnitParameterMap
from .weights import compute_l1_norms, get_fan_axes

# The bound on one layer's change. It leaves a margin for other sites and for later layers.
_LAYER_TOLERANCE = OUTPUT_TOLERANCE / 10
# The relative rounding error of a penalty's gradient, in float32 and in a 16-bit format.
_FLOAT32_ERROR, _HALF_ERROR = 2.0**-16, 2.0**-6

type Arrays = Mapping[Path, Array]


class StepEvidence(NamedTuple):
    """The parameters and gradients of one training step, by their paths in the model."""

    params: Arrays
    grads: Arrays

    def may_veto(self, unit_map: UnitParameterMap, largest: Array) -> Array:
        """Returns False for units that `find_vetoes` cannot veto. This runs at every step."""
        biases, kernels = self._split_incoming(unit_map)
        has_gradient = compute_l1_norms(biases or kernels, self.grads, unit_map.unit_count) > 0
        return has_gradient if unit_map.is_exact else has_gradient | (largest > 0)

    def find_vetoes(
        self,
        unit_map: UnitParameterMap,
        largest: Array,
        is_inactive: Array,
        irregular_paths: Collection[Path],
    ) -> Array:
        """Returns True for each unit that received a gradient from data, or moves the next layer.

        Args:
            unit_map: The units.
            largest: Each unit's maximum |output| in this step.
            is_inactive: True for each unit that has been inactive since the period began.
            irregular_paths: The parameters whose gradient is no evidence, owing to a penalty.
        """
        kernels = self._split_incoming(unit_map)[1]
        kernels = {path: x for path, x in kernels.items() if path not in irregular_paths}
        residuals, errors = {}, {}
        for path, labels in kernels.items():
            gradient, axes = self.grads[path], get_fan_axes(labels)
            residuals[path] = _remove_penalty(gradient, self.params[path], axes)
            errors[path] = _estimate_rounding_error(gradient, axes)
        data_norms, error_norms = (
            compute_l1_norms(kernels, arrays, unit_map.unit_count) for arrays in (residuals, errors)
        )
        if unit_map.is_exact:
            return data_norms > error_norms

        # A dead unit of a smooth function has a small gradient, not a zero one.
        model_scale = jnp.max(jnp.stack([_compute_max_abs(g) for g in self.grads.values()]))
        scale = jnp.where(is_inactive.all(), model_scale, data_norms.max())
        has_gradient = data_norms > error_norms + NEGLIGIBLE * scale
        return has_gradient | self._exceeds_tolerance(unit_map, largest, is_inactive)

    def _exceeds_tolerance(
        self, unit_map: UnitParameterMap, largest: Array, is_inactive: Array
    ) -> Array:
        """Divides a layer's tolerance equally among its inactive units."""
        signals = largest * compute_l1_norms(unit_map.outgoing, self.params, unit_map.unit_count)
        signals, is_inactive = signals.reshape(unit_map.shape), is_inactive.reshape(unit_map.shape)
        total = jnp.linalg.norm(jnp.where(is_inactive, 0, signals), axis=1, keepdims=True)
        count = (is_inactive & (signals > 0)).sum(1, np.float32, keepdims=True)
        # The floor lets a layer in which no unit is active be revived.
        bound = _LAYER_TOLERANCE * jnp.maximum(total, np.finfo(np.float32).eps)
        return (signals * count > bound).ravel()

    def is_stalled(self, unit_map: UnitParameterMap, updates: Arrays, is_active: Array) -> Array:
        """Returns True if a weight is frozen in a way that the optimiser's jaxpr does not show.

        That is a learning rate that is currently 0 for it alone, or a gradient that the
        training loop has replaced with zeros although the site `is_active`.
        """
        biases, kernels = self._split_incoming(unit_map)
        is_moving, has_gradient = (_any_nonzero(x.values()) for x in (updates, self.grads))
        is_stalled = jnp.asarray(False)
        for path in (*biases, *kernels, *unit_map.outgoing):
            is_differentiated = _any_nonzero([self.grads[path]])
            is_stalled |= is_moving & is_differentiated & ~_any_nonzero([updates[path]])
            # The gradient of a bias before a batch norm is zero in ordinary training.
            if path not in biases:
                is_stalled |= has_gradient & is_active & ~is_differentiated
        return is_stalled

    def _split_incoming(
        self, unit_map: UnitParameterMap
    ) -> tuple[dict[Path, Labels], dict[Path, Labels]]:
        """Returns the incoming parameters with one entry for each unit, and then the others."""
        biases, kernels = {}, {}
        for path, labels in unit_map.incoming.items():
            if path in self.grads:
                (biases if labels.size == self.grads[path].size else kernels)[path] = labels
        return biases, kernels


def _remove_penalty(gradient: Array, weight: Array, axes: tuple[int, ...]) -> Array:
    """Returns the part of each unit's gradient that no L1 or L2 penalty on `weight` explains."""

    def project_out(x: Array, direction: Array) -> Array:
        square = (direction * direction).sum(axes, keepdims=True)
        product = (x * direction).sum(axes, keepdims=True)
        return x - direction * (product / jnp.where(square > 0, square, 1))

    gradient, weight = gradient.astype(np.float32), weight.astype(np.float32)
    sign = jnp.where(weight < 0, np.float32(-1), np.float32(1))
    return project_out(project_out(gradient, sign), project_out(weight, sign))


def _estimate_rounding_error(gradient: Array, axes: tuple[int, ...]) -> Array:
    # Mixed precision gives float32 gradients with no more bits than a product of two bfloat16s.
    gradient = gradient.astype(np.float32)
    is_short = lax.reduce_precision(gradient, exponent_bits=8, mantissa_bits=15) == gradient
    return gradient * jnp.where(is_short.all(axes, keepdims=True), _HALF_ERROR, _FLOAT32_ERROR)


def _compute_max_abs(x: Array) -> Array:
    return abs(x).max(initial=0).astype(np.float32)


def _any_nonzero(arrays: Iterable[Array]) -> Array:
    return jnp.stack([(x != 0).any() for x in arrays]).any()
