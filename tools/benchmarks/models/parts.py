"""What the models share: their data, dense layers and the step of gradient descent."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np


class Data:
    """Makes a model's seeded arrays, at the size for a CPU or for an accelerator.

    If `abstract`, it makes only their shapes, which is all that compiling needs.
    """

    def __init__(self, dtype: str, *, large: bool = False, abstract: bool = False):
        self.dtype, self._large, self._abstract = jnp.dtype(dtype), large, abstract
        self._rng = np.random.default_rng(0)

    def sizes(self, *, cpu: tuple, accelerator: tuple) -> tuple:
        return accelerator if self._large else cpu

    def normal(self, *shape: int, scale: float = 1.0):
        return self._array(
            shape, self.dtype, lambda: scale * self._rng.standard_normal(shape, np.float32)
        )

    def integers(self, *shape: int, below: int):
        return self._array(shape, np.int32, lambda: self._rng.integers(0, below, shape))

    def matrix(self, *shape: int):
        """LeCun normal weights. Any leading axes stack layers."""
        return self.normal(*shape, scale=shape[-2] ** -0.5)

    def dense(self, *widths: int) -> list:
        pairs = itertools.pairwise(widths)
        return [(self.matrix(m, n), self.normal(n, scale=0.1)) for m, n in pairs]

    def _array(self, shape, dtype, values):
        if self._abstract:
            return jax.ShapeDtypeStruct(shape, dtype)
        return jnp.asarray(values().astype(dtype))


def mlp(activation: Callable, layers: list, x):
    for weights, bias in layers[:-1]:
        x = activation(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def convolve(x, kernel):
    """A channels-last convolution, which is depthwise if the kernel has one input channel."""
    layout, group_count = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[-2]
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=group_count
    )


def mark_swappable(nn, part: Callable) -> Callable:
    """Marks what a step differentiates inside itself, since `swap` must go inside that."""
    return getattr(nn, "swap_part", lambda part: part)(part)


def mean_square(x):
    return jnp.mean(jnp.square(x.astype(jnp.promote_types(x.dtype, jnp.float32))))


def cross_entropy(nn, logits, labels):
    chosen = jnp.take_along_axis(nn.log_softmax(logits), labels[..., None], axis=-1)
    return -jnp.mean(chosen, dtype=jnp.float32)


def rms_norm(x):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)).astype(x.dtype)


@dataclass(frozen=True)
class Training:
    """The step that gives a loss and its gradient in the first argument."""

    loss: Callable

    def __call__(self, *arguments):
        return jax.value_and_grad(self.loss)(*arguments)


def make_training_step(loss: Callable, *arguments) -> tuple[Training, tuple]:
    return Training(loss), arguments
