"""Whole models, each written once for a namespace `nn` that is jact or `jax.nn`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import jax

import jact
from tests.reference.cases import ELEMENTWISE

from ..peers import EXPRESSIONS
from . import derivatives, language, others, stacks
from .parts import Data, Training


def _softplus(x, beta=None):
    return jax.nn.softplus(x) if beta is None else jax.nn.softplus(beta * x) / beta


# `jax.nn`, and what its users write for the functions that it lacks.
JAX_NN = SimpleNamespace(
    **vars(jax.nn)
    | {name: EXPRESSIONS[name] for name in ("sine", "swiglu")}
    | {
        "soft_cap": lambda x, cap: cap * jax.nn.tanh(x / cap),
        "softplus": _softplus,
    }
)


@dataclass(frozen=True)
class Model:
    """One step of a model.

    Attributes:
        builder: `(nn, data, **options)` to the step and its arguments.
        stores_extra_array: It is a first-order model of tanh or sigmoid, which store x and y.
        beyond_jax_nn: It uses a function that `jax.nn` lacks, and so that `swap` does not bring.
    """

    name: str
    dtype: str
    builder: Callable
    options: dict = field(default_factory=dict)
    stores_extra_array: bool = False
    beyond_jax_nn: bool = False

    @property
    def id(self) -> str:
        return f"{self.name}, {self.dtype}"

    @property
    def has_derivatives(self) -> bool:
        return self.builder.__module__ == derivatives.__name__

    def build(self, nn, *, large: bool = False, abstract: bool = False) -> tuple[Callable, tuple]:
        return self.builder(nn, Data(self.dtype, large=large, abstract=abstract), **self.options)

    @property
    def can_recompute(self) -> bool:
        """Whether it is an ordinary training step, whose whole loss `swap` can take."""
        return not self.has_derivatives and isinstance(self.build(jact, abstract=True)[0], Training)

    def build_recomputing(self, **sizes: bool) -> tuple[Callable, tuple]:
        """The jact model under `jact.swap(recompute=True)`."""
        step, arguments = self.build(jact, **sizes)
        return Training(jact.swap(step.loss, recompute=True)), arguments

    def build_free(self, **sizes: bool) -> tuple[Callable, tuple]:
        """The model with one multiplication for each elementwise activation: the limit of speed."""

        def multiply(x, *_, **__):
            # A linear function would let XLA delete the higher derivatives altogether.
            return x * x if self.has_derivatives else 0.5 * x

        names = {case.name for case in ELEMENTWISE}
        functions = dict.fromkeys(names, multiply) | {"swiglu": operator.mul}
        softmaxes = {"softmax": jact.softmax, "log_softmax": jact.log_softmax}
        return self.build(SimpleNamespace(**functions, **softmaxes), **sizes)

    def build_swapped(self, **sizes: bool) -> tuple[Callable, tuple]:
        """The model as it is written for `jax.nn`, under `jact.swap`."""
        if self.has_derivatives or self.builder is others.per_example_gradients:
            return self.build(SimpleNamespace(**vars(JAX_NN), swap_part=jact.swap), **sizes)
        step, arguments = self.build(JAX_NN, **sizes)
        if isinstance(step, Training):
            return Training(jact.swap(step.loss)), arguments
        return jact.swap(step), arguments


def _define(
    dtypes: str, name: str, builder: Callable, stores_extra_array=False, beyond=False, **options
) -> list[Model]:
    return [
        Model(name, dtype, builder, options, stores_extra_array, beyond) for dtype in dtypes.split()
    ]


_HALF, _SINGLE, _MIXED, _DOUBLE = "bfloat16", "float32", "float32 bfloat16", "float32 float64"
_blocks, _pinn = language.transformer, derivatives.physics_informed

MODELS = [
    *_define(_DOUBLE, "Poisson PINN, tanh", _pinn, activation="tanh", order=2),
    *_define(_SINGLE, "Poisson PINN, GELU", _pinn, activation="gelu", order=2),
    *_define(_SINGLE, "Poisson PINN, SiLU", _pinn, activation="silu", order=2),
    *_define(_DOUBLE, "Biharmonic PINN, tanh", _pinn, activation="tanh", order=4),
    *_define(_SINGLE, "Biharmonic PINN, SiLU", _pinn, activation="silu", order=4),
    *_define(_SINGLE, "Burgers PINN, tanh", derivatives.burgers),
    *_define(_DOUBLE, "Force field, SiLU", derivatives.force_field, activation="silu"),
    *_define(_SINGLE, "Signed distance field, softplus", derivatives.signed_distance, beyond=True),
    *_define(_SINGLE, "Gradient penalty, GELU", derivatives.gradient_penalty, activation="gelu"),
    *_define(_SINGLE, "Normalising flow, softplus", derivatives.normalising_flow),
    *_define(_MIXED, "GPT", _blocks, gates="none"),
    *_define(_MIXED, "GPT, scanned", _blocks, gates="none", scanned=True),
    *_define(_SINGLE, "GPT, inference", _blocks, gates="none", trains=False),
    *_define(_MIXED, "Llama", _blocks, gates="separate"),
    *_define(_MIXED, "Llama, scanned, packed gates", _blocks, gates="packed", scanned=True),
    *_define(_MIXED, "Llama, interleaved gates", _blocks, gates="interleaved"),
    *_define(_MIXED, "Llama, decoding one token", language.decoding),
    *_define(_MIXED, "Language-model head", language.head),
    *_define(
        _MIXED,
        "Language-model head, soft cap",
        language.head,
        stores_extra_array=True,
        beyond=True,
        cap=30.0,
    ),
    *_define(_SINGLE, "LSTM", language.lstm, stores_extra_array=True),
    *_define(_SINGLE, "Convnet, ReLU", others.convnet, activation="relu"),
    *_define(_MIXED, "Convnet, SiLU", others.convnet, activation="silu"),
    *_define(_SINGLE, "Neural ODE, tanh", others.neural_ode, stores_extra_array=True),
    *_define(_SINGLE, "SIREN", others.siren, beyond=True),
    *_define(_SINGLE, "Radiance field", others.radiance_field),
    *_define(_SINGLE, "Graph network, SiLU", others.graph_network),
    *_define(_SINGLE, "Policy, tanh", others.policy, stores_extra_array=True, activation="tanh"),
    *_define(_SINGLE, "Policy, ELU", others.policy, activation="elu"),
    *_define(_SINGLE, "Per-example gradients, GELU", others.per_example_gradients),
    *_define(_HALF, "Deep convnet, SiLU", stacks.normalised_convnet, activation="silu"),
    *_define(_HALF, "Deep convnet, GELU", stacks.normalised_convnet, activation="gelu"),
    *_define(_HALF, "Diffusion U-Net, SiLU", stacks.diffusion_unet),
    *_define(_HALF, "Mobile network, hard SiLU", stacks.mobile_network),
    *_define(_HALF, "Vision transformer, exact GELU", stacks.vision_transformer),
    *_define(_SINGLE, "GRU", stacks.gru, stores_extra_array=True),
    *_define(_SINGLE, "GRU, inference", stacks.gru, trains=False),
    *_define(_SINGLE, "Neural field, Mish", stacks.neural_field, activation="mish"),
    *_define(_SINGLE, "Neural field, softplus", stacks.neural_field, activation="softplus"),
]
