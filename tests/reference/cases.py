"""Test cases: each function with its arguments, domain, kinks and ill-conditioned intervals."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np
import pytest

from jact._core.registry import ACTIVATIONS
from tests.reference import elementwise

DROP_INS = """celu elu gelu glu hard_sigmoid hard_silu hard_tanh identity leaky_relu log1mexp
log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_sign softmax softplus sparse_plus
sparse_sigmoid squareplus tanh""".split()  # noqa: SIM905

# Arguments that have no default.
REQUIRED = {
    "soft_cap": {"cap": 30.0},
    "threshold": {"threshold": 0.5, "value": -2.0},
    "maxout": {"pieces": 2},
    "entmax_loss": {"labels": 0},
    "split_gate": {"layout": "interleaved"},
    "gumbel_softmax": {"key": np.array([0, 7], np.uint32)},
}

# Further arguments to test at, beyond the defaults.
VARIANTS = [
    ("celu", {"alpha": 2.3}),
    ("celu", {"alpha": -1.5}),
    ("elu", {"alpha": 0.3}),
    ("gelu", {"approximate": False}),
    ("geglu", {"approximate": False}),
    ("hard_sigmoid", {"slope": 0.2}),
    ("hard_tanh", {"low": -0.5, "high": 2.0}),
    ("leaky_relu", {"negative_slope": 0.2}),
    ("silu", {"beta": -0.7}),
    ("snake", {"alpha": 1.7, "beta": 2.5}),
    ("softplus", {"beta": 3.3}),
    ("squareplus", {"b": 0.7}),
    ("entmax", {"alpha": 1.25}),
]

EMPTY_INTERVAL, REAL_LINE = (np.inf, -np.inf), (-np.inf, np.inf)
NEGATIVE, NEAR_MINIMUM = (-np.inf, -5e-324), (-2.5, -0.5)

# The closed interval on which a function is defined, if not everywhere.
DOMAINS = {"log1mexp": (0, np.inf), "softplus_inverse": (0, np.inf), "logit": (0, 1)}

# The ill-conditioned intervals of (value, derivative). A case's id overrides its name.
ILL_CONDITIONED = {
    "gelu": (NEGATIVE, NEGATIVE),
    "quick_gelu": (NEGATIVE, NEGATIVE),
    # Zero crossings away from the origin.
    "silu": (EMPTY_INTERVAL, NEAR_MINIMUM),
    "mish": (EMPTY_INTERVAL, NEAR_MINIMUM),
    "hard_silu": (EMPTY_INTERVAL, (-2, -1)),
    "softplus_inverse": ((0.3, 1.5), EMPTY_INTERVAL),
    "star_relu": ((0.4, 1.2), EMPTY_INTERVAL),
    "xielu": ((-6, -1), (-2, -0.5)),
    # Periodic, or with an argument scaled by a parameter.
    **dict.fromkeys(
        (
            "sine",
            "snake",
            "laplace",
            "soft_cap",
            "capped_silu",
            "celu(alpha=2.3)",
            "celu(alpha=-1.5)",
            "hard_sigmoid(slope=0.2)",
            "silu(beta=-0.7)",
            "softplus(beta=3.3)",
        ),
        (REAL_LINE, REAL_LINE),
    ),
}

# Each kink as (x, left derivative, right derivative, default gradient).
KINKS = {
    "relu": [(0, 0, 1, 0)],
    "relu6": [(0, 0, 1, 0), (6, 1, 0, 0)],
    "leaky_relu": [(0, 0.01, 1, 1)],
    "elu": [(0, 1, 1, 1)],
    "elu(alpha=0.3)": [(0, 0.3, 1, 0.3)],
    "selu": [(0, 1.7580993, 1.0507010, 1.7580993)],
    "hard_tanh": [(-1, 0, 1, 1), (1, 1, 0, 1)],
    "hard_tanh(low=-0.5, high=2.0)": [(-0.5, 0, 1, 1), (2, 1, 0, 1)],
    "hard_sigmoid": [(-3, 0, 1 / 6, 0), (3, 1 / 6, 0, 0)],
    "hard_sigmoid(slope=0.2)": [(-2.5, 0, 0.2, 0), (2.5, 0.2, 0, 0)],
    "hard_silu": [(-3, 0, -0.5, 0), (3, 1.5, 1, 1)],
    "sparse_sigmoid": [(-1, 0, 0.5, 0.25), (1, 0.5, 0, 0.25)],
    "hard_mish": [(-2, 0, -1, 0)],
    "rrelu": [(0, 11 / 48, 1, 11 / 48)],
    "threshold": [(0.5, 0, 1, 0)],
    "thresholded_relu": [(1, 0, 1, 0)],
    "hard_shrink": [(-0.5, 1, 0, 0), (0.5, 0, 1, 0)],
    "soft_shrink": [(-0.5, 1, 0, 0), (0.5, 0, 1, 0)],
}

# The reference function of each case that accepts complex input.
HOLOMORPHIC = {
    "tanh": np.tanh,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "silu": lambda z: z / (1 + np.exp(-z)),
    "silu(beta=-0.7)": lambda z: z / (1 + np.exp(0.7 * z)),
    "gelu": lambda z: z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2,
    "softplus": lambda z: np.log1p(np.exp(z)),
    "softplus(beta=3.3)": lambda z: np.log1p(np.exp(3.3 * z)) / 3.3,
    "log_cosh": lambda z: np.log(np.cosh(z)),
    "identity": lambda z: z,
    "exponential": np.exp,
    "sine": lambda z: np.sin(30 * z),
}

PIECEWISE_LINEAR = """hard_shrink hard_sigmoid hard_tanh identity leaky_relu relu relu6 rrelu
soft_shrink sparse_sigmoid threshold thresholded_relu""".split()  # noqa: SIM905


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    variant: dict = field(default_factory=dict)

    @property
    def id(self) -> str:
        arguments = ", ".join(f"{key}={value}" for key, value in self.variant.items())
        return f"{self.name}({arguments})" if arguments else self.name

    @property
    def is_default(self) -> bool:
        return not self.variant

    @property
    def kind(self) -> str:
        return ACTIVATIONS[self.name].kind

    @property
    def kwargs(self) -> dict:
        return REQUIRED.get(self.name, {}) | self.variant

    @functools.cached_property
    def function(self) -> Callable:
        function = ACTIVATIONS[self.name].function
        leading = (ACTIVATIONS["mish"].function,) if self.name == "gated" else ()
        return functools.partial(function, *leading, **self.kwargs)

    @property
    def function_with_defaults(self) -> Callable:
        """The function with each numeric default bound, as a float."""
        arguments = inspect.signature(self.function).parameters.values()
        defaults = {
            argument.name: float(argument.default)
            for argument in arguments
            if type(argument.default) is float or argument.name == "b"
        }
        return functools.partial(self.function, **defaults)

    def apply_unary(self, x):
        """Applies the function, adapted to take one array and return one array."""
        if self.kind == "gated":
            return self.function(x, x)
        if self.kind == "loss":
            return jax.numpy.broadcast_to(self.function(x)[..., None], x.shape)
        return self.function(x)[0] if self.kind == "layout" else self.function(x)

    @functools.cached_property
    def peer(self) -> Callable | None:
        """The same call in `jax.nn`, if it has one."""
        if self.name not in DROP_INS:
            return None
        function = getattr(jax.nn, self.name)
        if not set(self.kwargs) <= set(inspect.signature(function).parameters):
            return None
        return functools.partial(function, **self.kwargs)

    def has_parameter(self, argument: str) -> bool:
        return argument in inspect.signature(ACTIVATIONS[self.name].function).parameters

    def reference(self, xp, x):
        with np.errstate(all="ignore"):
            return getattr(elementwise, self.name)(xp, x, **self.kwargs)

    @property
    def domain(self) -> tuple[float, float]:
        return DOMAINS.get(self.name, REAL_LINE)

    @property
    def is_restricted(self) -> bool:
        return self.name in DOMAINS

    def filter_to_domain(self, x: np.ndarray) -> np.ndarray:
        """Returns the elements of `x` that are in the domain."""
        x_float64 = x.astype(np.float64)
        return x[(x_float64 >= self.domain[0]) & (x_float64 <= self.domain[1])]

    def map_into_domain(self, x):
        """Maps `x` into the interior of the domain."""
        if not self.is_restricted:
            return x
        return abs(x) + 0.0625 if self.domain[1] > 1 else 0.0625 + 0.875 * abs(x) / (1 + abs(x))

    @property
    def ill_conditioned(self) -> tuple[tuple[float, float], tuple[float, float]]:
        return ILL_CONDITIONED.get(
            self.id, ILL_CONDITIONED.get(self.name, (EMPTY_INTERVAL, EMPTY_INTERVAL))
        )

    @property
    def period(self) -> float:
        if self.name == "sine":
            return 2 * np.pi / 30
        return np.pi / self.kwargs.get("alpha", 1) if self.name == "snake" else np.inf


CASES = [Case(name) for name in sorted(ACTIVATIONS)] + [Case(*variant) for variant in VARIANTS]
BY_ID = {case.id: case for case in CASES}
# The defaults, and the variants that take another code path.
DEFAULTS = [case for case in CASES if case.is_default or case.name in ("gelu", "entmax")]
ELEMENTWISE = [case for case in CASES if case.kind == "elementwise"]
GATED = [case for case in CASES if case.kind == "gated"]
SIMPLEX = [case for case in CASES if case.kind == "simplex"]
# One or two functions of each code path, for sweeps that are too long to run in full by default.
SAMPLE_IDS = """relu leaky_relu hard_silu gelu tanh celu sine swiglu glu maxout softmax log_softmax
sparsemax entmax entmax_loss""".split()  # noqa: SIM905


def parametrize_cases(cases, sample=None):
    """Parametrises a test over `cases`. If `sample` lists ids, other cases are marked slow."""
    parameters = [
        pytest.param(case, id=case.id, marks=[pytest.mark.slow] * (case.id not in sample))
        if sample
        else pytest.param(case, id=case.id)
        for case in cases
    ]
    if missing := set(sample or ()) - {parameter.id for parameter in parameters}:
        raise ValueError(f"sample has ids that are not among the cases: {sorted(missing)}")
    return pytest.mark.parametrize("case", parameters)
