"""Gated linear units: an activation of one input times another input."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .. import _modes
from .._core import checks
from .._core.activation_op import ActivationOp
from .._core.checks import KinkGrad
from .._core.domains import make_cap_interval, make_scale_interval
from .._core.fallback import Fallback
from .._core.formula import IDENTITY, Formula
from .._core.kinks import Kink
from .._core.operands import prepare_operands
from .._core.registry import ACTIVATIONS, register_function, register_op
from .._numerics import dtypes
from .._numerics.backend import MathBackend
from .._numerics.piecewise import (
    Numeric,
    clamp,
    clamp_exclusive,
    clamp_min,
    where,
)
from .._wrappers import NamedJit, checkpoint
from .rectifiers import RELU
from .reshaping import split_in_half
from .self_gated import GELU_EXACT, GELU_TANH, SILU, is_tanh_form
from .sigmoids import SIGMOID, SOFT_CAP, canonicalize_cap


def _glu(axis: int, x: Array) -> Array:
    value, gate = split_in_half("glu", x, axis)
    return _GLU(gate, value)


# Its prefix differs from that of an activation's call, which is the `jit` inside this one.
_SPLIT_AND_GATE = NamedJit("glu", _glu, static_count=1, prefix="jact.")


def glu(x: ArrayLike, axis: int = -1) -> Array:
    r"""The gated linear unit: the first half of an axis, gated by a sigmoid of the second.

    Formula:
        $$f(a, b) = a\,\sigma(b), \quad x = [a, b]$$

    Derivative:
        $$\frac{\partial f}{\partial a} = \sigma(b), \quad
        \frac{\partial f}{\partial b} = a\,\sigma(b)\,\sigma(-b)$$

    Pros:
        - An open gate is a linear path, along which gradients do not shrink.

    Cons:
        - Needs twice the width before it.
        - Gates on the second half, where packed SwiGLU checkpoints usually use the first.

    Use:
        For gated convolutions, as in the Conformer.

    Args:
        x: The input, with an even size along `axis`.
        axis: The axis to halve.

    References:
        Dauphin et al., "Language Modeling with Gated Convolutional Networks" (2016),
        https://arxiv.org/abs/1612.08083

    Examples:
        >>> print(jact.glu(jnp.array([1.0, 2.0, 0.0, 2.0])))
        [0.5    1.7616]
    """
    x, axis = checks.check_array_like("glu", "x", x), checks.check_static_int("glu", "axis", axis)
    if _modes.is_portable():
        x = dtypes.to_inexact(x)
        checks.check_divisible_axis("glu", x.shape, axis, 2)
        return jax.nn.glu(x, axis)
    return _SPLIT_AND_GATE(axis, x)


_GLU = register_op(
    ActivationOp(glu, SIGMOID, IDENTITY, inputs=("gate", "value"), parameters=()), "reshaping"
)


def swiglu(gate: ArrayLike, value: ArrayLike) -> Array:
    r"""SiLU of the gate, times the value.

    Formula:
        $$f(g, v) = g\,\sigma(g)\,v$$

    Derivative:
        $$\frac{\partial f}{\partial g} = \operatorname{silu}'(g)\,v, \quad
        \frac{\partial f}{\partial v} = \operatorname{silu}(g)$$

    Pros:
        - Gives lower perplexity than ReLU or GELU at the same number of parameters.
        - Rounds once, and stores only its two inputs for the backward pass.

    Cons:
        - Needs a third matrix in each block.
        - Grows quadratically, and its outliers can overflow 8-bit formats.

    Use:
        For the feed-forward blocks of language models such as Llama and Mistral.

    Args:
        gate: The input $g$ to activate.
        value: The input $v$ to multiply by.

    References:
        Shazeer, "GLU Variants Improve Transformer" (2020), https://arxiv.org/abs/2002.05202

    Examples:
        >>> print(jact.swiglu(jnp.array([-2.0, 0.0, 2.0]), 3.0))
        [-0.7152  0.      5.2848]
    """
    return _SWIGLU(gate, value)


_SWIGLU = register_op(
    ActivationOp(
        swiglu,
        SILU.bind(1.0),
        IDENTITY,
        fallback=Fallback(lambda gate, value: jax.nn.silu(gate) * value),
    ),
    "gated",
)


def geglu(gate: ArrayLike, value: ArrayLike, approximate: bool = True) -> Array:
    r"""GELU of the gate, times the value.

    Formula:
        $$f(g, v) = \operatorname{gelu}(g)\,v$$

    Derivative:
        $$\frac{\partial f}{\partial g} = \operatorname{gelu}'(g)\,v, \quad
        \frac{\partial f}{\partial v} = \operatorname{gelu}(g)$$

    Pros:
        - On a par with SwiGLU in quality.
        - Rounds once, and stores only its two inputs for the backward pass.

    Cons:
        - Needs a third matrix in each block, and the right form of GELU for the checkpoint.

    Use:
        For the feed-forward blocks of T5 1.1 and Gemma.

    Args:
        gate: The input $g$ to activate.
        value: The input $v$ to multiply by.
        approximate: True for the tanh form of GELU, False for the exact form.

    References:
        Shazeer, "GLU Variants Improve Transformer" (2020), https://arxiv.org/abs/2002.05202

    Examples:
        >>> print(jact.geglu(jnp.array([-2.0, 0.0, 2.0]), 3.0))
        [-0.1362  0.      5.8638]
    """
    if approximate is True or is_tanh_form("geglu", approximate):
        return _GEGLU_TANH(gate, value)
    return _GEGLU_EXACT(gate, value)


_GEGLU_TANH = register_op(
    ActivationOp(
        geglu, GELU_TANH, IDENTITY, fallback=Fallback(lambda gate, value: jax.nn.gelu(gate) * value)
    ),
    "gated",
)
_GEGLU_EXACT = ActivationOp(
    geglu,
    GELU_EXACT,
    IDENTITY,
    fallback=Fallback(lambda gate, value: jax.nn.gelu(gate, approximate=False) * value),
)


def reglu(gate: ArrayLike, value: ArrayLike, *, kink_grad: KinkGrad = None) -> Array:
    r"""ReLU of the gate, times the value.

    Formula:
        $$f(g, v) = \max(g, 0)\,v$$

    Derivative:
        $$\frac{\partial f}{\partial g} = [g > 0]\,v, \quad
        \frac{\partial f}{\partial v} = \max(g, 0)$$

    Kinks:
        At a gate of 0, ReLU's gradient is 0.

    Pros:
        - The cheapest gated unit, and its exact zeros let inference skip work.

    Cons:
        - If a gate is dead, the weights that compute its value get no gradient either.

    Use:
        For gated blocks whose activations should be sparse.

    Args:
        gate: The input $g$ to activate.
        value: The input $v$ to multiply by.
        kink_grad: ReLU's gradient at 0: "left", "right", "mean" or a number.

    References:
        Shazeer, "GLU Variants Improve Transformer" (2020), https://arxiv.org/abs/2002.05202

    Examples:
        >>> print(jact.reglu(jnp.array([-2.0, 0.0, 2.0]), 3.0))
        [0. 0. 6.]
    """
    return _REGLU(gate, value, kink_grad=kink_grad)


_REGLU = register_op(ActivationOp(reglu, RELU, IDENTITY), "gated")


def clamped_swiglu(
    gate: ArrayLike,
    value: ArrayLike,
    alpha: ArrayLike = 1.702,
    limit: ArrayLike | None = 7.0,
    *,
    offset: ArrayLike = 1.0,
    kink_grad: KinkGrad = None,
) -> Array:
    r"""The SwiGLU of GPT-OSS and DeepSeek V4, which clamps both inputs.

    Formula:
        $$f(g, v) = \hat g\,\sigma(\alpha \hat g)\,(\hat v + o)$$

        $$\hat g = \min(g, L), \quad \hat v = \min(\max(v, -L), L)$$

    Derivative:
        $$\frac{\partial f}{\partial g} = [g < L]\,\operatorname{silu}'(\alpha g)\,(\hat v + o)$$

        $$\frac{\partial f}{\partial v} = [|v| < L]\,\hat g\,\sigma(\alpha \hat g)$$

    Kinks:
        At each limit the gradient is 0, as with PyTorch's `clamp` from version 2.14.

    Pros:
        - The output is bounded, which suits 4-bit and 8-bit formats.

    Cons:
        - An input beyond the limit gets no gradient.
        - Not interchangeable with `swiglu`, because of its default alpha and offset.

    Use:
        For the experts of GPT-OSS, after `split_gate(x, "interleaved")`. DeepSeek V4 has
        `alpha=1.0, offset=0.0` and the limit of its configuration.

    Args:
        gate: The input $g$ to activate.
        value: The input $v$ to multiply by.
        alpha: The sharpness $\alpha$ of the gate.
        limit: The limit $L$, above 0. None or inf means no limit.
        offset: The constant $o$ that is added to the clamped value.
        kink_grad: A clamped factor's gradient at its limit: "left", "right", "mean" or a number.

    References:
        OpenAI, "gpt-oss-120b & gpt-oss-20b Model Card" (2025), https://arxiv.org/abs/2508.10925

        DeepSeek-AI, "DeepSeek-V4: Towards Highly Efficient Million-Token Context Intelligence"
        (2026), https://arxiv.org/abs/2606.19348

    Examples:
        >>> print(jact.clamped_swiglu(jnp.array([-2.0, 2.0, 20.0]), 9.0))
        [-0.5147 15.4853 55.9996]
    """
    return _CLAMPED_SWIGLU(gate, value, alpha, canonicalize_cap(limit), offset, kink_grad=kink_grad)


_CLAMPED_SWIGLU = register_op(
    ActivationOp(
        clamped_swiglu,
        Formula(
            lambda backend, x, alpha, limit, offset: SILU.value(
                backend, clamp_exclusive(x, -jnp.inf, limit), alpha
            ),
            lambda backend, x, alpha, limit, offset: (SILU.derivative(backend, x, alpha), 0),
            lambda alpha, limit, offset: [Kink(limit, "right")],
        ),
        Formula(
            lambda backend, x, alpha, limit, offset: clamp_exclusive(x, -limit, limit) + offset,
            lambda backend, x, alpha, limit, offset: (0, 1, 0),
            lambda alpha, limit, offset: (Kink(-limit, "left"), Kink(limit, "right")),
            linear=True,
        ),
        domains=[make_scale_interval("limit", 0, excludes_low=True)],
    ),
    "gated",
)


def _capped_gate(backend: MathBackend, x: Array, cap: Numeric, _: Numeric) -> Array:
    if isinstance(cap, Array):  # Without a cap, x = -inf would give inf times 0.
        x = clamp_min(x, backend.higher_precision.min_ratio_argument)
    return SOFT_CAP.value(backend.higher_precision, x, cap) * SIGMOID.value(
        backend.higher_precision, x
    )


def _capped_gate_derivative(backend: MathBackend, x: Array, cap: Numeric, _: Numeric) -> Array:
    # The terms cancel near x = -1.2, so they are computed at the highest precision.
    backend = backend.full_precision
    n, d = backend.exp_neg_abs_ratio(x)
    gate_numerator, complement_numerator = where(x >= 0, d, n), where(x >= 0, n, d)
    # Without a cap, an infinite x would give inf times 0.
    bounded = (
        clamp(x, backend.min_ratio_argument, -backend.min_ratio_argument)
        if isinstance(cap, Array)
        else x
    )
    terms = (
        SOFT_CAP.derivative(backend, x, cap) * (n + d)
        + SOFT_CAP.value(backend, bounded, cap) * complement_numerator
    )
    return gate_numerator * terms / (n + d) ** 2


def situ_glu(
    gate: ArrayLike,
    value: ArrayLike,
    gate_cap: ArrayLike | None = 4.0,
    value_cap: ArrayLike | None = 25.0,
) -> Array:
    r"""A SwiGLU whose two linear factors are each limited smoothly by `soft_cap`.

    Formula:
        $$f(g, v) = \hat g\,\sigma(g)\,\hat v$$

        $$\hat g = c \tanh(g / c), \quad \hat v = k \tanh(v / k)$$

    Derivative:
        $$\frac{\partial f}{\partial g} = (\hat g' + \hat g\,\sigma(-g))\,\sigma(g)\,\hat v$$

        $$\frac{\partial f}{\partial v} = \hat g\,\sigma(g)\,\hat v'$$

    Pros:
        - Bounded by the product of the caps, with no kink and no flat piece.
        - Rounds once, and stores only its two inputs for the backward pass.

    Cons:
        - Takes three exponentials, where `swiglu` takes one.

    Use:
        For Kimi K3, and for `inkling2` in Hugging Face Transformers.

    Args:
        gate: The input $g$ to activate.
        value: The input $v$ to multiply by.
        gate_cap: The gate's bound $c$, from 1e-20 to 1e30. None or inf means no cap.
        value_cap: The value's bound $k$, with the same range as `gate_cap`.

    References:
        Kimi Team, "Kimi K3: Open Frontier Intelligence" (2026), https://arxiv.org/abs/2607.24653

    Examples:
        >>> print(jact.situ_glu(jnp.array([-2.0, 0.0, 200.0]), 3.0))
        [-0.6579  0.     11.9427]
    """
    return _SITU_GLU(gate, value, canonicalize_cap(gate_cap), canonicalize_cap(value_cap))


_SITU_GLU = register_op(
    ActivationOp(
        situ_glu,
        Formula(_capped_gate, _capped_gate_derivative),
        Formula(
            lambda backend, x, _, cap: SOFT_CAP.value(backend.higher_precision, x, cap),
            lambda backend, x, _, cap: SOFT_CAP.derivative(backend.higher_precision, x, cap),
        ),
        domains=[make_cap_interval(name) for name in ("gate_cap", "value_cap")],
    ),
    "gated",
)


@functools.cache
def _get_fused_op(name: str) -> ActivationOp | None:
    """Returns the gated op for the built-in function `name`, or None if it needs arguments."""
    entry = ACTIVATIONS[name]
    if entry.kind != "elementwise" or entry.op is None or not entry.op.has_defaults:
        return None
    formula = entry.op.formulas[0].bind(*entry.op.defaults)
    return ActivationOp(gated, formula, IDENTITY, call_name=f"gated_{name}")


@register_function("gated")
def gated(activation: Callable[[Array], Array], gate: ArrayLike, value: ArrayLike) -> Array:
    r"""Any activation of the gate, times the value.

    Formula:
        $$f(g, v) = h(g)\,v$$

    Derivative:
        $$\frac{\partial f}{\partial g} = h'(g)\,v, \quad \frac{\partial f}{\partial v} = h(g)$$

    Pros:
        - For any h, it computes in float32, rounds once and stores only its two inputs.

    Cons:
        - The backward pass calls h again, so h must be pure.

    Use:
        When a model's configuration names the gate's activation.

    Args:
        activation: The elementwise function $h$.
        gate: The input $g$ to activate.
        value: The input $v$ to multiply by.

    References:
        Shazeer, "GLU Variants Improve Transformer" (2020), https://arxiv.org/abs/2002.05202

    Examples:
        >>> print(jact.gated(jact.tanh, jnp.array([-2.0, 0.0, 2.0]), 3.0))
        [-2.8921  0.      2.8921]
    """
    if not callable(activation):
        raise TypeError(
            f"gated: activation must be a function, got {activation!r:.60}. "
            "Use jact.get to look up a name."
        )
    entry = ACTIVATIONS.get(name := getattr(activation, "__name__", ""))
    is_builtin = entry and entry.function is activation
    if is_builtin and not _modes.is_portable() and (op := _get_fused_op(name)):
        return op(gate, value)

    inputs = {"gate": gate, "value": value}
    arrays = {n: jnp.asarray(checks.check_array_like("gated", n, x)) for n, x in inputs.items()}
    operands = prepare_operands("gated", arrays, {})
    dtype = operands.dtype

    @checkpoint
    def compute_product(gate: Array, value: Array) -> Array:
        activated = dtypes.convert(activation(dtypes.upcast(gate)), dtypes.get_compute_dtype(dtype))
        return dtypes.round_to_dtype(activated * dtypes.upcast(value), dtype)

    return operands.cast_result(compute_product(*operands.inputs))
