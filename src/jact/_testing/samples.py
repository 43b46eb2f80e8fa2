"""The inputs of the checks.

A sample is one call's inputs and the index of one element of its output, so every kind of
function is checked as a scalar function. A row is repeated for each index, which covers the
whole Jacobian.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .subject import Subject

# The usual positions of kinks, including the spurious ones that `abs` and `max` introduce.
ROUND_NUMBERS = (0, -0.5, 0.5, -1, 1, -2, 2, -3, 3, -6, 6)
# Replaces an infinite entry in float64 evaluations, so that they give the limit.
MASK_VALUE = 2.0**200
# The maximum number of elements in one group of samples, over all channels.
_MAX_ELEMENT_COUNT = 2**22


def to_float64(x: Any) -> np.ndarray:
    return np.asarray(x).astype(np.float64)


@dataclass(frozen=True)
class Samples:
    """A group of samples along axis 0.

    Attributes:
        inputs: One scalar or one row for each sample.
        index: The element of the flattened output.
        sweep: The input that covers the dtype's range, or zeros.
        mask: The `where` argument.
    """

    inputs: tuple[np.ndarray, ...]
    index: np.ndarray
    sweep: np.ndarray
    mask: np.ndarray | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.inputs[0].dtype

    @property
    def scale(self) -> np.ndarray | float:
        """The factor that multiplies an absolute error in a gated unit's activation."""
        return np.maximum(abs(to_float64(self.inputs[1])), 1) if len(self.inputs) > 1 else 1.0

    @property
    def magnitude(self) -> np.ndarray:
        """|x|, or the largest unmasked entry of a row."""
        size = abs(to_float64(self.inputs[0])).reshape(len(self.index), -1)
        return np.where(size < MASK_VALUE, size, 0).max(1)

    def astype(self, dtype: DTypeLike) -> Self:
        return replace(self, inputs=tuple(x.astype(dtype) for x in self.inputs))

    def widen(self, mask_value: float = MASK_VALUE) -> Self:
        """Returns the samples in float64, with a finite value for each infinite entry."""
        limited = (np.clip(to_float64(x), -mask_value, mask_value) for x in self.inputs)
        return replace(self, inputs=tuple(limited))

    def select(self, selection: Any) -> Self:
        mask = None if self.mask is None else self.mask[selection]
        inputs = tuple(x[selection] for x in self.inputs)
        return type(self)(inputs, self.index[selection], self.sweep[selection], mask)


class Sampler:
    """Generates seeded samples in the open interval `domain`, which constrains the first input."""

    def __init__(self, subject: Subject, domain: tuple[float, float], seed: int) -> None:
        self._subject, (self._low, self._high), self._seed = subject, domain, seed
        self._ordinary = _generate_ordinary_inputs(*domain, seed)

    def generate_ordinary(self) -> Samples:
        """Returns float64 samples of moderate size, at which finite differences are accurate."""
        subject, rng = self._subject, np.random.default_rng(self._seed)
        if subject.kind == "row":
            return self._repeat_rows(np.concatenate(self._draw_rows(rng, (0.3, 1, 3), 12)))
        budget = _MAX_ELEMENT_COUNT // (4 * subject.output_size * len(self._ordinary))
        x = np.repeat(self._ordinary, max(1, min(subject.output_size, 16, budget)))
        inputs = (x,) if subject.kind == "elementwise" else (x, self._draw_values(rng, len(x)))
        return Samples(inputs, np.arange(len(x)) % subject.output_size, np.zeros(len(x)))

    def generate_at(self, x: np.ndarray) -> Samples:
        """Returns a sample for each x, where a gated unit's value is 1."""
        inputs = (x, np.ones_like(x))[: len(self._subject.input_names)]
        return Samples(inputs, np.zeros(len(x), int), np.zeros(len(x)))

    def iter_whole_range(
        self, dtype: DTypeLike, evaluate: Callable[[Samples], np.ndarray]
    ) -> Iterator[Samples]:
        """Yields groups that cover the dtype's range. `evaluate` gives the float64 value."""
        rng = np.random.default_rng(self._seed)
        if self._subject.kind == "row":
            yield from self._iter_rows(rng, dtype, evaluate)
            return
        x = _generate_whole_range(self._low, self._high, dtype, self._seed)
        if self._subject.kind == "elementwise":
            yield self._assign_channels(rng, (x,), x)
            return
        values = _generate_whole_range(-np.inf, np.inf, dtype, self._seed)
        gates = rng.choice(self._ordinary, len(values)).astype(dtype)
        # The backward pass of any gated unit multiplies its inputs, so their product must fit.
        limit = float(jnp.finfo(dtype).max) / 8
        factors = self._draw_values(rng, len(x))
        factors = np.where(abs(to_float64(x)) * 16 > limit, factors / 128, factors).astype(dtype)
        yield self._assign_channels(rng, (x, factors), x)
        fits = np.maximum(abs(to_float64(gates)), 1) * abs(to_float64(values)) < limit
        fits &= self._is_in_domain(gates)
        yield self._assign_channels(rng, (gates[fits], values[fits]), values[fits])

    def _is_in_domain(self, x: np.ndarray) -> np.ndarray:
        return (to_float64(x) > self._low) & (to_float64(x) < self._high)

    def _draw_values(self, rng: np.random.Generator, count: int) -> np.ndarray:
        values = rng.normal(0, 3, count)
        return np.where(rng.random(count) < 0.1, rng.choice(ROUND_NUMBERS, count), values)

    def _assign_channels(
        self, rng: np.random.Generator, inputs: tuple[np.ndarray, ...], sweep: np.ndarray
    ) -> Samples:
        count, channel_count = len(sweep), self._subject.output_size
        samples = Samples(inputs, rng.integers(0, channel_count, count), to_float64(sweep))
        return samples.select(rng.random(count) * count * channel_count < _MAX_ELEMENT_COUNT)

    def _draw_rows(self, rng: np.random.Generator, scales: Any, count: int) -> list[np.ndarray]:
        shape = (count, *self._subject.input_shape)
        return [self._move_into_domain(rng, rng.normal(0, scale, shape)) for scale in scales]

    def _move_into_domain(self, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        return np.where(self._is_in_domain(rows), rows, rng.choice(self._ordinary, rows.shape))

    def _repeat_rows(self, rows: np.ndarray, mask: np.ndarray | None = None) -> Samples:
        size = self._subject.output_size
        samples = Samples((rows,), np.zeros(len(rows), int), np.zeros(len(rows)), mask)
        repeated = samples.select(np.repeat(np.arange(len(rows)), size))
        return replace(repeated, index=np.tile(np.arange(size), len(rows)))

    def _iter_rows(
        self, rng: np.random.Generator, dtype: DTypeLike, evaluate: Callable[[Samples], np.ndarray]
    ) -> Iterator[Samples]:
        def convert(rows: Any) -> np.ndarray:
            limited = np.clip(np.concatenate(rows), -limit, limit).astype(dtype)
            return self._move_into_domain(rng, to_float64(limited)).astype(dtype)

        # The difference of two entries must not overflow.
        limit = min(float(jnp.finfo(dtype).max), float(np.finfo(np.float32).max)) / 4
        sizes = [size for size in (10, 30, 100, 1e3, 1e4, 1e6, 1e10, 1e20, limit) if size <= limit]
        ordinary = np.concatenate(self._draw_rows(rng, (1e-3, 0.3, 1, 3), 8))
        ties = [np.round(ordinary), np.minimum(ordinary, np.median(ordinary, 1, keepdims=True))]
        offsets = [ordinary[::4] + sign * size for size in sizes for sign in (1, -1)]
        large = self._draw_rows(rng, sizes, 8)
        yield self._repeat_rows(convert([ordinary, *ties, *large, *offsets]))

        rows = convert([ordinary, ties[0], *(ordinary[::4] + size for size in (-200, 200))])
        is_unmasked = rng.random(rows.shape) < rng.uniform(0, 1, (len(rows), 1))
        is_unmasked[np.arange(len(rows)), rng.integers(0, rows.shape[1], len(rows))] = True
        if self._subject.takes_mask:
            # A large masked entry exposes a maximum that ignores the mask.
            outliers = convert([rows + rng.choice([0, 1e3], rows.shape)])
            yield self._repeat_rows(np.where(is_unmasked, rows, outliers), is_unmasked)
        rows, is_unmasked = rows[~is_unmasked.all(1)], is_unmasked[~is_unmasked.all(1)]
        if not np.isinf(np.array(np.inf).astype(dtype)):
            return
        for fill in (self._low, self._high):
            if np.isinf(fill) and len(rows):
                samples = self._repeat_rows(np.where(is_unmasked, rows, np.array(fill, dtype)))
                if (
                    has_limit := self._find_masked_outputs(samples, is_unmasked, fill, evaluate)
                ).any():
                    yield samples.select(has_limit)
                    return

    def _find_masked_outputs(
        self,
        samples: Samples,
        is_unmasked: np.ndarray,
        fill: float,
        evaluate: Callable[[Samples], np.ndarray],
    ) -> np.ndarray:
        """Returns the samples that have a limit, in rows where `fill` acts as a mask.

        -inf masks an entry of softmax, +inf one of softmin, and neither one of a normalisation.
        """
        near, far = (
            evaluate(samples.widen(size)).reshape(len(is_unmasked), -1)
            for size in (2.0**100, MASK_VALUE)
        )
        converges = np.isfinite(far) & np.isclose(near, far, rtol=1e-9, atol=0)
        if far.shape == is_unmasked.shape:
            is_excluded = (abs(far) < 1e-12) | (far < -(2.0**150))
            is_masked = np.where(is_unmasked, converges, is_excluded).all(1, keepdims=True)
        else:
            is_masked = converges.all(1, keepdims=True) & (fill < 0)
            # The limit must not depend on which entry grows faster, as that of a σ(b) does.
            (rows,) = samples.widen().inputs
            for is_fastest in np.eye(is_unmasked.shape[1], dtype=bool):
                uneven = np.where((rows > -MASK_VALUE) | is_fastest, rows, -50.0)
                results = evaluate(replace(samples, inputs=(uneven,))).reshape(far.shape)
                is_masked &= (abs(results) < 2.0**100).all(1, keepdims=True)
        return (is_masked & converges).ravel()


def _generate_ordinary_inputs(low: float, high: float, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    centre = min(max(0.0, low), high)
    spread = [
        rng.normal(centre, 2, 100),
        rng.uniform(max(low, centre - 10), min(high, centre + 10), 100),
    ]
    x = np.concatenate([np.array(ROUND_NUMBERS), *spread])
    margin = min(0.05, (high - low) / 20)
    return x[(x > low + margin) & (x < high - margin)]


def _generate_whole_range(low: float, high: float, dtype: DTypeLike, seed: int) -> np.ndarray:
    """Returns inputs sorted by |x|. Float64 gets float32's range, where few references overflow."""
    info = jnp.finfo(dtype)
    if info.bits <= 16:
        x = np.arange(2**info.bits).astype(f"uint{max(info.bits, 8)}").view(jnp.dtype(dtype))
    else:
        rng = np.random.default_rng(seed)
        every_binade = rng.integers(0, 2**32, 30_000, np.uint32).view(np.float32)
        dense = [ROUND_NUMBERS, rng.uniform(-120, 120, 15_000), rng.normal(0, 3, 15_000)]
        inside = rng.uniform(max(low, -1e4), max(min(high, 1e4), low), 5000)
        x = np.concatenate([every_binade, *dense, inside]).astype(dtype)
    wide = to_float64(x)
    # XLA reads a subnormal as 0.
    is_normal = (wide == 0) | (abs(wide) >= float(np.finfo(np.float32).tiny))
    x = x[(wide > low) & (wide < high) & is_normal]
    return x[np.argsort(abs(to_float64(x)), kind="stable")]
