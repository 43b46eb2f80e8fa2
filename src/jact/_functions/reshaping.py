"""Functions that change the size of an axis."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._core import checks
from .._core.checks import KinkGrad
from .._core.operands import prepare_operands
from .._core.registry import register_function
from .._modes import is_portable
from .._wrappers import NamedJit, checkpoint
from .rectifiers import relu

_LAYOUTS = ("gate_first", "gate_last", "interleaved")


def split_in_half(function: str, x: Array, axis: int) -> tuple[Array, Array]:
    checks.check_real(function, "x", x)
    first, second = jnp.split(x, 2, checks.check_divisible_axis(function, x.shape, axis, 2))
    return first, second


@functools.partial(jax.jit, static_argnums=(1, 2))
def _split_gate(x: Array, layout: str, axis: int) -> tuple[Array, Array]:
    first, second = split_in_half("split_gate", x, axis)
    if layout == "interleaved":
        leading_slices = (slice(None),) * (axis % x.ndim)
        return x[*leading_slices, 0::2], x[*leading_slices, 1::2]
    return (first, second) if layout == "gate_first" else (second, first)


@register_function("layout")
def split_gate(
    x: ArrayLike, layout: Literal["gate_first", "gate_last", "interleaved"], axis: int = -1
) -> tuple[Array, Array]:
    r"""Splits one packed projection into the `(gate, value)` of a gated unit.

    Formula:
        $$x = \begin{cases} [g_1, \dots, g_n, v_1, \dots, v_n] & \text{gate first} \\
        [v_1, \dots, v_n, g_1, \dots, g_n] & \text{gate last} \\
        [g_1, v_1, \dots, g_n, v_n] & \text{interleaved} \end{cases}$$

    Derivative:
        $$\nabla_x = \operatorname{pack}(\nabla_g, \nabla_v)$$

    Pros:
        - One matmul makes both inputs, and the layout is named where it is used.

    Cons:
        - A wrong layout raises no error and ruins the model, so there is no default.

    Use:
        With "gate_first" for Phi-3, "gate_last" for weights made for `glu`, and
        "interleaved" for GPT-OSS.

    Args:
        x: The packed input, with an even size along `axis`. Its dtype is preserved.
        layout: "gate_first", "gate_last" or "interleaved".
        axis: The axis to split.

    References:
        Shazeer, "GLU Variants Improve Transformer" (2020), https://arxiv.org/abs/2002.05202

    Examples:
        >>> print(*jact.split_gate(jnp.arange(4.0), "interleaved"))
        [0. 2.] [1. 3.]
    """
    if not isinstance(layout, str) or layout not in _LAYOUTS:
        raise ValueError(
            f"split_gate: layout must be one of {_LAYOUTS}, got layout={layout!r:.60}. "
            "Choose the one that the checkpoint was trained with."
        )
    x = checks.check_array_like("split_gate", "x", x)
    return _split_gate(x, layout, checks.check_static_int("split_gate", "axis", axis))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _crelu(x: Array, axis: int, kink_grad: KinkGrad) -> Array:
    operands = prepare_operands("crelu", {"x": x}, {})
    x = operands.cast_result(*operands.inputs)
    concatenated = jnp.concatenate([x, -x], checks.canonicalize_axis("crelu", axis, x.shape))
    # An explicit `kink_grad` stops `portable` from calling `jax.nn.relu`, which has a custom JVP.
    return relu(
        concatenated, kink_grad="left" if kink_grad is None and is_portable() else kink_grad
    )


@register_function("reshaping")
def crelu(x: ArrayLike, axis: int = -1, *, kink_grad: KinkGrad = None) -> Array:
    r"""Concatenated ReLU, which outputs the positive and negative parts as separate features.

    Formula:
        $$f(x) = [\max(x, 0), \max(-x, 0)]$$

    Derivative:
        $$f'(x) = [\,[x > 0], -[x < 0]\,]$$

    Kinks:
        At 0 each ReLU's gradient is 0.

    Pros:
        - Loses no information, and one of each pair of outputs is always active.

    Cons:
        - Doubles the width, and so the weights of the next layer.

    Use:
        For the first layers of convolutional networks, and to keep plasticity in
        continual learning.

    Args:
        x: The input.
        axis: The axis to double.
        kink_grad: Each ReLU's gradient at 0: "left", "right", "mean" or a number.

    References:
        Shang et al., "Understanding and Improving Convolutional Neural Networks via
        Concatenated Rectified Linear Units" (2016), https://arxiv.org/abs/1603.05201

    Examples:
        >>> print(jact.crelu(jnp.array([-2.0, 3.0])))
        [0. 3. 2. 0.]
    """
    x = checks.check_array_like("crelu", "x", x)
    return _crelu(
        x,
        checks.check_static_int("crelu", "axis", axis),
        checks.check_kink_grad("crelu", kink_grad),
    )


def _maxout(pieces: int, axis: int, x: Array) -> Array:
    operands = prepare_operands("maxout", {"x": x}, {})
    axis = checks.check_divisible_axis("maxout", x.shape, axis, pieces)
    shape = (*x.shape[:axis], x.shape[axis] // pieces, pieces, *x.shape[axis + 1 :])
    # The checkpoint makes x the only residual.
    reduce_groups = checkpoint(lambda x: jnp.max(x.reshape(shape), axis + 1), prevent_cse=False)
    return operands.cast_result(reduce_groups(*operands.inputs))


_MAXOUT = NamedJit("maxout", _maxout, static_count=2)


@register_function("reshaping")
def maxout(x: ArrayLike, pieces: int, axis: int = -1) -> Array:
    r"""The largest of each group of neighbouring units.

    Formula:
        $$f_i(x) = \max_{0 \le j < k} x_{ki + j}$$

    Derivative:
        $$\frac{\partial f_i}{\partial x_{ki + j}} = \frac{[x_{ki + j} = f_i]}
        {\sum_l [x_{ki + l} = f_i]}$$

    Kinks:
        Tied entries share the gradient equally.

    Pros:
        - Learns any convex piecewise-linear function, ReLU included, and has no flat side.

    Cons:
        - Needs k times the weights for the same width of output.

    Use:
        With heavy dropout, where weights are cheap.

    Args:
        x: The input, whose size along `axis` is a multiple of `pieces`.
        pieces: The size $k$ of a group.
        axis: The axis to shrink.

    References:
        Goodfellow et al., "Maxout Networks" (2013), https://arxiv.org/abs/1302.4389

    Examples:
        >>> print(jact.maxout(jnp.array([1.0, 3.0, -2.0, -5.0]), 2))
        [ 3. -2.]
    """
    if checks.check_static_int("maxout", "pieces", pieces) < 1:
        raise ValueError(f"maxout: pieces must be at least 1, got pieces={pieces}.")
    x = checks.check_array_like("maxout", "x", x)
    return _MAXOUT(int(pieces), checks.check_static_int("maxout", "axis", axis), x)
