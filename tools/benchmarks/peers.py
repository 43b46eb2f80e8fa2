"""What a user would write without jact: `jax.nn`, plain `jax.numpy`, or PyTorch."""

import functools
import importlib.util
import math
import time
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

import jact

from .timing import time_calls

# For the functions that `jax.nn` lacks, at the arguments that the benchmark uses.
EXPRESSIONS = {
    "clamped_swiglu": lambda g, v: (
        jnp.minimum(g, 7) * nn.sigmoid(1.702 * jnp.minimum(g, 7)) * (jnp.clip(v, -7, 7) + 1)
    ),
    "crelu": lambda x: nn.relu(jnp.concatenate([x, -x], -1)),
    "entmax_loss": lambda x: _entmax15_loss(x),
    "exponential": jnp.exp,
    "gated": lambda g, v: nn.mish(g) * v,
    "geglu": lambda g, v: nn.gelu(g) * v,
    "geglu(approximate=False)": lambda g, v: nn.gelu(g, approximate=False) * v,
    "hard_mish": lambda x: 0.5 * x * jnp.clip(x + 2, 0, 2),
    "hard_shrink": lambda x: jnp.where(abs(x) > 0.5, x, 0),
    "hardmax": lambda x: nn.one_hot(x.argmax(-1), x.shape[-1], dtype=x.dtype),
    "laplace": lambda x: 0.5 * (1 + lax.erf((x - 0.707107) / (0.282095 * 2**0.5))),
    "lisht": lambda x: x * jnp.tanh(x),
    "log_cosh": lambda x: abs(x) + jnp.log1p(jnp.exp(-2 * abs(x))) - math.log(2),
    "logit": lambda p: jnp.log(p / (1 - p)),
    "maxout": lambda x: x.reshape(*x.shape[:-1], -1, 2).max(-1),
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "reglu": lambda g, v: nn.relu(g) * v,
    "relu2": lambda x: nn.relu(x) ** 2,
    "rrelu": lambda x: nn.leaky_relu(x, 11 / 48),
    "shifted_softplus": lambda x: nn.softplus(x) - math.log(2),
    "situ_glu": lambda g, v: 4 * jnp.tanh(g / 4) * nn.sigmoid(g) * (25 * jnp.tanh(v / 25)),
    "sine": lambda x: jnp.sin(30 * x),
    "snake": lambda x: x + jnp.sin(x) ** 2,
    "soft_cap": lambda x: 30 * jnp.tanh(x / 30),
    "soft_shrink": lambda x: x - jnp.clip(x, -0.5, 0.5),
    "softmin": lambda x: nn.softmax(-x),
    "softplus_inverse": lambda y: y + jnp.log(-jnp.expm1(-y)),
    "split_gate": lambda x: (x[..., ::2], x[..., 1::2]),
    "sqrt_softplus": lambda x: jnp.sqrt(nn.softplus(x)),
    "star_relu": lambda x: 0.8944 * nn.relu(x) ** 2 - 0.4472,
    "swiglu": lambda g, v: nn.silu(g) * v,
    "tanh_shrink": lambda x: x - jnp.tanh(x),
    "threshold": lambda x: jnp.where(x > 0.5, x, -2),
    "thresholded_relu": lambda x: jnp.where(x > 1, x, 0),
    "xielu": lambda x: 0.5 * x + 0.8 * jnp.where(x > 0, x * x, jnp.expm1(jnp.minimum(x, 0)) - x),
}


def _entmax15_loss(x):
    p = lax.stop_gradient(jact.entmax15(x))
    return jnp.sum(p * x, -1) - x[..., 0] + (1 - jnp.sum(p * jnp.sqrt(p), -1)) / 0.75


def softmax_with_sink(x, sink):
    return nn.softmax(jnp.concatenate([x, jnp.full_like(x[..., :1], sink)], -1))[..., :-1]


# The name in torch.nn.functional, and its arguments.
_SAME_NAME = ("celu", "elu", "glu", "leaky_relu", "mish", "relu", "relu6", "selu", "sigmoid")
_TORCH = {
    **{name: (name, {}) for name in (*_SAME_NAME, "silu", "softplus", "tanh")},
    "gelu": ("gelu", {"approximate": "tanh"}),
    "gelu(approximate=False)": ("gelu", {}),
    "hard_sigmoid": ("hardsigmoid", {}),
    "hard_silu": ("hardswish", {}),
    "hard_tanh": ("hardtanh", {}),
    "log_sigmoid": ("logsigmoid", {}),
    "log_softmax": ("log_softmax", {"dim": -1}),
    "soft_sign": ("softsign", {}),
    "softmax": ("softmax", {"dim": -1}),
}


def time_torch(case: str, x: jnp.ndarray, backward: bool) -> dict[str, float]:
    """PyTorch's time on the same CPU data, where it is installed and has the function."""
    on_cpu = x.device.platform == "cpu"
    if case not in _TORCH or not on_cpu or importlib.util.find_spec("torch") is None:
        return {}
    import torch

    name, options = _TORCH[case]
    return _time_in_torch(
        functools.partial(getattr(torch.nn.functional, name), **options), x, backward
    )


def time_entmax_package(alpha: float, x: jnp.ndarray, backward: bool) -> dict[str, float]:
    """Likewise. It bisects 25 times, which reaches float32's precision, not its default 50."""
    if x.device.platform != "cpu" or importlib.util.find_spec("entmax") is None:
        return {}
    import entmax

    bisection = functools.partial(entmax.entmax_bisect, alpha=alpha, n_iter=25)
    return _time_in_torch(
        {1.5: entmax.entmax15, 2: entmax.sparsemax}.get(alpha, bisection), x, backward
    )


def _time_in_torch(function: Callable, x: jnp.ndarray, backward: bool) -> dict[str, float]:
    import torch

    tensor = torch.from_numpy(np.array(x, np.float32)).to(getattr(torch, x.dtype.name))
    cotangent = torch.randn_like(function(tensor))
    tensor.requires_grad_(backward)

    def call():
        y = function(tensor)
        return (y, torch.autograd.grad(y, tensor, cotangent)) if backward else y

    # Timed apart from JAX, since its idle threads spin for a while and would take a core.
    timed = time_calls({"torch": call}, seconds=0.1)
    time.sleep(0.05)
    return timed
