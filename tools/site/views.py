"""Reduces every function to scalar curves, which the site plots and samples."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jact._core.registry import ACTIVATIONS
from jact._plot import CompiledCurve
from tests.reference.cases import BY_ID

# Parameter values to plot besides the default. Other parameters use half and twice the default.
_SWEEPS = {
    "celu": {"alpha": (0.25, 2.0)},
    "clamped_swiglu": {"alpha": (0.5, 4.0), "limit": (3.0, 5.0), "offset": (0.0,)},
    "entmax": {"alpha": (1.0, 2.0)},
    "entmax_loss": {"alpha": (1.0, 2.0)},
    "gumbel_softmax": {"temperature": (0.25, 3.0)},
    "hard_sigmoid": {"slope": (0.2, 0.5)},
    "laplace": {"mu": (-1.0, 0.0), "sigma": (0.5, 1.0)},
    "leaky_relu": {"negative_slope": (0.2, 0.5)},
    "rrelu": {"lower": (0.0, 0.3), "upper": (0.15, 0.9)},
    "silu": {"beta": (0.25, 4.0)},
    "sine": {"omega": (5.0, 15.0)},
    "situ_glu": {"gate_cap": (2.0, 8.0), "value_cap": (10.0, 50.0)},
    "snake": {"beta": (0.5, 2.0)},
    "soft_cap": {"cap": (10.0, 50.0)},
    "squareplus": {"b": (0.25, 16.0)},
    "star_relu": {"bias": (-4.0, 2.0)},
    "threshold": {"threshold": (-1.0, 2.0), "value": (-1.0, 0.0)},
}
_DOMAINS = {
    "clamped_swiglu": (-6.0, 10.0),
    "exponential": (-4.0, 2.0),
    "hard_shrink": (-2.0, 2.0),
    "hard_silu": (-5.0, 5.0),
    "hard_sigmoid": (-5.0, 5.0),
    "laplace": (-2.5, 2.5),
    "log1mexp": (0.1, 4.0),
    "logit": (0.03, 0.97),
    "softplus_inverse": (0.1, 4.0),
    "situ_glu": (-6.0, 14.0),
    "relu6": (-3.0, 9.0),
    "sigmoid": (-7.0, 7.0),
    "sine": (-0.25, 0.25),
    "soft_cap": (-120.0, 120.0),
    "soft_shrink": (-2.0, 2.0),
    "softplus": (-5.0, 5.0),
}
# The x range of a sweep whose curves are indistinguishable over the function's usual range.
_SWEEP_DOMAINS = {
    ("gelu", "approximate"): (-5.0, -3.0),
    ("geglu", "approximate"): (-5.0, -3.0),
    ("situ_glu", "value_cap"): (-80.0, 80.0),
}
# Parameters of a gated unit that act on its value, so that their sweep holds the gate constant.
_VALUE_PARAMETERS = {("situ_glu", "value_cap")}
# For a parameter whose default is None, the parameter whose value it then takes.
TIED_PARAMETERS = {("snake", "beta"): "alpha"}
# With default parameters these look like another function, so their first plot is a sweep.
SWEEP_FIRST = {"leaky_relu"}
# For a function of a vector: the input row, where "x" varies, and the output indices to plot.
_ROWS = {"crelu": (("x",), (0, 1)), "glu": ((1.0, "x"), (0,)), "maxout": (("x", 1.0), (0,))}
_LOGITS = (("x", 1.0, 0.5), (0, 1, 2))
_ROWS["entmax_loss"] = (_LOGITS[0], (0,))
_BATCH_SIZE = 1024


class Plot(NamedTuple):
    """Curves by legend label, with the label and the range of the x axis."""

    curves: dict[str, CompiledCurve]
    x_label: str
    domain: tuple[float, float]


def get_domain(name: str) -> tuple[float, float]:
    return _DOMAINS.get(name, (-4.0, 4.0))


def get_input_name(name: str) -> str:
    """Returns the name of an elementwise function's input, which its formula also uses."""
    return next(iter(inspect.signature(ACTIVATIONS[name].function).parameters))


def get_defaults(name: str) -> dict:
    """Returns each argument's default, or the test suite's value for a required argument."""
    parameters = inspect.signature(ACTIVATIONS[name].function).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty} | BY_ID[name].kwargs


def get_sweeps(name: str) -> dict[str, tuple]:
    """Returns the values at which to plot each parameter, starting with its default."""
    overrides, sweeps = _SWEEPS.get(name, {}), {}
    for parameter, default in get_defaults(name).items():
        if isinstance(default, bool):
            sweeps[parameter] = (default, not default)
        elif parameter in overrides:
            sweeps[parameter] = (default, *overrides[parameter])
        elif isinstance(default, int | float) and parameter not in ("axis", "pieces", "labels"):
            sweeps[parameter] = (default, default / 2, default * 2) if default else (0.0, -1.0, 1.0)
    return sweeps


def get_kink_positions(name: str, **overrides) -> list:
    """Returns each x at which the value or the derivative can jump."""
    kernel = ACTIVATIONS[name].op
    if kernel is None:
        return []
    arguments = get_defaults(name) | overrides
    kinks = kernel.formulas[0].kinks(
        *(arguments[parameter] for parameter in kernel.parameter_names)
    )
    return [kink.position for kink in kinks if kink.is_sharp]


def _format_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def format_parameter_value(name: str, parameter: str, value: object) -> str:
    return TIED_PARAMETERS[name, parameter] if value is None else _format_value(value)


def _get_row(name: str) -> tuple[tuple, tuple[int, ...]]:
    return _ROWS.get(name, _LOGITS)


def _format_row(name: str) -> str:
    return f"[{', '.join(map(_format_value, _get_row(name)[0]))}]"


@cache
def _compile_sampler(name: str, **flags: bool) -> Callable:
    """Returns one jitted sampler for all of a function's curves, since compilation is slow."""
    case = BY_ID[name]

    def evaluate_scalar(x, parameters, index, constant):
        function = partial(case.function, **flags, **parameters)
        if case.kind == "elementwise":
            return function(x)
        if case.kind == "gated":
            return function(jnp.where(index, constant, x), jnp.where(index, x, constant))
        y = function(jnp.array([x if entry == "x" else entry for entry in _get_row(name)[0]]))
        return y if case.kind == "loss" else y[index]

    return jax.jit(jax.vmap(jax.value_and_grad(evaluate_scalar), (0, None, None, None)))


def make_curve(name: str, index: int = 0, constant: float = 1.0, **overrides) -> CompiledCurve:
    """Returns a float64 curve of a function. The defaults give its main curve.

    Args:
        name: The function's name.
        index: For a function of a vector, the output to return. For a gated unit, the input to
            vary: 0 for the gate, or 1 for the value.
        constant: The input of a gated unit that does not vary.
        **overrides: Parameter values to use instead of the defaults.
    """
    arguments = {key: values[0] for key, values in get_sweeps(name).items()} | overrides
    flags = {key: value for key, value in arguments.items() if isinstance(value, bool)}
    parameters = {k: float(v) for k, v in arguments.items() if k not in flags and v is not None}
    sampler = _compile_sampler(name, **flags)

    def sample_curve(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batches = np.resize(x, (-(-len(x) // _BATCH_SIZE), _BATCH_SIZE))
        with jax.enable_x64(True):
            results = [sampler(batch, parameters, index, constant) for batch in batches]
        value, derivative = np.concatenate(results, axis=1)[:, : len(x)]
        return value, derivative

    return CompiledCurve(sample_curve)


def omits_key(name: str) -> bool:
    """Returns True if the function has an optional random key, which the site does not pass."""
    return BY_ID[name].has_parameter("key") and "key" not in BY_ID[name].kwargs


def describe_assumptions(name: str) -> str:
    """Returns a sentence that gives the values used for the function's required arguments."""
    case = BY_ID[name]
    if omits_key(name):
        return "Shown without a `key`, as in evaluation, so no random numbers are drawn."
    arguments = [f"`activation={function.__name__}`" for function in case.function.args]
    arguments += ["a fixed key" if k == "key" else f"`{k}={v!r}`" for k, v in case.kwargs.items()]
    return f"Shown with {' and '.join(arguments)}." if arguments and case.kind != "layout" else ""


def describe_curve(name: str) -> str:
    """Returns sentences that define the main curve, or "" if it is the function itself."""
    definition = {
        "elementwise": "",
        "gated": "Here x is the gate, and the value input is 1.",
    }.get(BY_ID[name].kind, f"This is the first output for the input `{_format_row(name)}`.")
    return f"{definition} {describe_assumptions(name)}".strip()


def make_plots(name: str) -> dict[str, Plot]:
    """Returns the plots of the function's page, by tab title."""
    sweeps = {f"varying {key}": make_sweep_plot(name, key) for key in get_sweeps(name)}
    case, domain = BY_ID[name], get_domain(name)
    if case.kind == "gated":
        by_gate = {f"value = {v:g}": make_curve(name, 0, v) for v in (1.0, 2.0, -2.0)}
        by_value = {f"gate = {g:g}": make_curve(name, 1, g) for g in (1.0, 2.0, -1.0)}
        plots = {
            "by gate": Plot(by_gate, "gate", domain),
            "by value": Plot(by_value, "value", domain),
        }
        return plots | sweeps
    if case.kind != "elementwise":
        outputs = {f"output {index}": make_curve(name, index) for index in _get_row(name)[1]}
        return {"outputs": Plot(outputs, _get_x_label(name), domain)} | sweeps
    # A sweep is a poor first plot if it has several markers at each kink, or is zoomed in.
    has_crowded_markers = case.has_parameter("kink_grad") and name not in SWEEP_FIRST
    if has_crowded_markers or all(plot.domain != domain for plot in sweeps.values()):
        return {name: Plot({name: make_curve(name)}, _get_x_label(name), domain)} | sweeps
    return sweeps


def _get_x_label(name: str) -> str:
    kind = BY_ID[name].kind
    if kind == "elementwise":
        return get_input_name(name)
    return "gate, at value = 1" if kind == "gated" else f"x, in the input {_format_row(name)}"


def make_sweep_plot(name: str, parameter: str) -> Plot:
    """Returns a plot with one curve for each swept value of `parameter`."""
    values = get_sweeps(name)[parameter]
    labels = [f"{parameter} = {format_parameter_value(name, parameter, v)}" for v in values]
    labels[0] += "" if parameter in BY_ID[name].kwargs else " (default)"
    varies_value = (name, parameter) in _VALUE_PARAMETERS
    curves = (make_curve(name, int(varies_value), **{parameter: value}) for value in values)
    return Plot(
        dict(zip(labels, curves, strict=True)),
        "value, at gate = 1" if varies_value else _get_x_label(name),
        _SWEEP_DOMAINS.get((name, parameter), get_domain(name)),
    )
