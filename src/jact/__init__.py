"""Activation functions for JAX, with tested error bounds and a choice of gradient at kinks."""

import importlib
from typing import TYPE_CHECKING, Any

from ._define import define
from ._functions.clipped import hard_mish, hard_sigmoid, hard_silu, hard_tanh, relu6, sparse_sigmoid
from ._functions.exponential_units import celu, elu, exponential, selu, xielu
from ._functions.gated import clamped_swiglu, gated, geglu, glu, reglu, situ_glu, swiglu
from ._functions.logarithms import log_cosh, logit, softplus_inverse
from ._functions.losses import entmax_loss
from ._functions.periodic import sine, snake
from ._functions.rectifiers import identity, leaky_relu, relu, relu2, rrelu, star_relu
from ._functions.reshaping import crelu, maxout, split_gate
from ._functions.self_gated import gelu, lisht, mish, quick_gelu, silu
from ._functions.shrinks import hard_shrink, soft_shrink, tanh_shrink, threshold, thresholded_relu
from ._functions.sigmoids import laplace, sigmoid, soft_cap, soft_sign, tanh
from ._functions.softmax import gumbel_softmax, hardmax, log_softmax, softmax, softmin
from ._functions.softplus import (
    log1mexp,
    log_sigmoid,
    shifted_softplus,
    softplus,
    sparse_plus,
    sqrt_softplus,
    squareplus,
)
from ._functions.sparse import entmax, entmax15, sparsemax
from ._gain import gain, initializer
from ._modes import portable
from ._names import get, names
from ._plot import plot

if TYPE_CHECKING:
    from . import diagnostics as diagnostics
    from . import equinox as equinox
    from . import linen as linen
    from . import nnx as nnx
    from . import testing as testing
    from ._swap import swap

__version__ = "0.2.0"

hard_swish = hard_silu
swish = silu

__all__ = [
    "celu",
    "clamped_swiglu",
    "crelu",
    "define",
    "elu",
    "entmax",
    "entmax15",
    "entmax_loss",
    "exponential",
    "gain",
    "gated",
    "geglu",
    "gelu",
    "get",
    "glu",
    "gumbel_softmax",
    "hard_mish",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "hardmax",
    "identity",
    "initializer",
    "laplace",
    "leaky_relu",
    "lisht",
    "log1mexp",
    "log_cosh",
    "log_sigmoid",
    "log_softmax",
    "logit",
    "maxout",
    "mish",
    "names",
    "plot",
    "portable",
    "quick_gelu",
    "reglu",
    "relu",
    "relu2",
    "relu6",
    "rrelu",
    "selu",
    "shifted_softplus",
    "sigmoid",
    "silu",
    "sine",
    "situ_glu",
    "snake",
    "soft_cap",
    "soft_shrink",
    "soft_sign",
    "softmax",
    "softmin",
    "softplus",
    "softplus_inverse",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "split_gate",
    "sqrt_softplus",
    "squareplus",
    "star_relu",
    "swap",
    "swiglu",
    "swish",
    "tanh",
    "tanh_shrink",
    "threshold",
    "thresholded_relu",
    "xielu",
]


def __getattr__(name: str) -> Any:
    # These load on first use, since most need an optional dependency.
    if name in ("diagnostics", "equinox", "linen", "nnx", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "swap":  # Importing the jaxpr interpreter would slow `import jact` by a third.
        return importlib.import_module(f"{__name__}._swap").swap
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
