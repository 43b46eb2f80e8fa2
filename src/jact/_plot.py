"""Draws scalar functions and their derivatives, with open and closed dots at each jump."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ._extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type CurveFunction = Callable[[np.ndarray], np.ndarray]

_POINT_COUNT = 801
# After this many bisections of a grid interval, only a discontinuity leaves a large difference.
_BISECTION_COUNT = 12


class _Jump(NamedTuple):
    at: float
    left: float
    value: float
    right: float


class CompiledCurve(NamedTuple):
    """A function that gives values and derivatives on an array, so curves can share one `jit`."""

    sample: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

    def __call__(self, x: float) -> float:
        return self.sample(np.array([x], float))[0][0]


def plot(
    *functions: Callable[[Any], Any],
    derivative: bool = True,
    ax: "Axes | Sequence[Axes] | None" = None,
    domain: tuple[float, float] = (-4.0, 4.0),
    labels: Sequence[str] | None = None,
) -> "Figure":
    """Plots functions of one number, and their derivatives. Needs the `plot` extra.

    Where a curve jumps, a closed dot marks what the function or `jax.grad` returns there,
    and an open dot marks a limit that it does not take. Jumps are found by calling the
    function, so they show for any callable. One that JAX cannot trace, such as `math.erf`,
    is called on one number at a time and is differentiated by finite differences.

    Args:
        *functions: Callables from a scalar to a scalar. Bind parameters with
            `functools.partial`, and they appear in the legend.
        derivative: Whether to draw the derivatives too.
        ax: None for a new figure. One Matplotlib `Axes` takes values as solid lines and
            derivatives as dashed ones. With a pair, values go on the first and derivatives
            on the second.
        domain: The first and last x.
        labels: A legend entry for each function, in place of its name.

    Returns:
        The figure that holds the values.

    Examples:
        >>> figure = jact.plot(jact.relu, jact.gelu, lambda x: x * jnp.tanh(x))
        >>> [axes.get_title() for axes in figure.axes]
        ['Value', 'Derivative']
    """
    _check_arguments(functions, domain, labels)
    x = np.linspace(*domain, _POINT_COUNT)
    samplers = [_make_samplers(function, x) for function in functions]
    panels = _get_panels(ax, derivative)
    for index, (value, sample_derivative) in enumerate(samplers):
        label = _format_label(functions[index]) if labels is None else labels[index]
        color = _draw_curve(panels[0], x, value(x), _find_jumps(value, x), label=label)
        if derivative:
            linestyle = "--" if len(panels) == 1 else "-"
            derivatives = (
                sample_derivative(x) if sample_derivative else _compute_finite_differences(value, x)
            )
            jumps = _find_jumps(sample_derivative, x) if sample_derivative else []
            _draw_curve(panels[-1], x, derivatives, jumps, color=color, linestyle=linestyle)
    for panel in panels:
        panel.set_xlabel("x")
    panels[0].legend()
    return panels[0].figure.figure


def _check_arguments(functions: Sequence[Any], domain: Any, labels: Sequence[str] | None) -> None:
    if not functions:
        raise TypeError("plot: needs at least one function, got none. Try jact.plot(jact.relu).")
    for function in functions:
        if not callable(function):
            raise TypeError(
                f"plot: each function must be callable, got {function!r:.60}. "
                "Use jact.get to look up a name."
            )
    if np.shape(domain) != (2,) or not -math.inf < domain[0] < domain[1] < math.inf:
        raise ValueError(
            f"plot: domain must be two finite numbers in increasing order, "
            f"got domain={domain!r:.60}. Try domain=(-4, 4)."
        )
    if labels is not None and (isinstance(labels, str) or len(labels) != len(functions)):
        raise ValueError(
            f"plot: labels must hold one string for each function, got labels={labels!r:.60}. "
            f"Pass a list of length {len(functions)}."
        )


def _get_panels(ax: Any, derivative: bool) -> "list[Axes]":
    count = 2 if derivative else 1
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot")
        _, ax = pyplot.subplots(1, count, figsize=(4.2 * count, 3.2), layout="constrained")
        for panel, title in zip(np.ravel(ax), ("Value", "Derivative"), strict=False):
            panel.set_title(title)
            panel.grid(visible=True)
    panels = list(np.ravel(ax))
    axes_type = require("matplotlib.axes", "plot").Axes
    if not 1 <= len(panels) <= count or not all(isinstance(p, axes_type) for p in panels):
        raise TypeError(
            f"plot: ax must be one Matplotlib Axes, or two with derivative=True, got {ax!r:.60}. "
            "Omit ax to create a new figure."
        )
    return panels


def _format_label(function: Any) -> str:
    if isinstance(function, functools.partial):
        bound = ", ".join(f"{key}={value!r}" for key, value in function.keywords.items())
        return _format_label(function.func) + (f"({bound})" if bound else "")
    # Matplotlib leaves a label that starts with an underscore out of the legend.
    return getattr(function, "__name__", type(function).__name__).strip("<>_")


def _make_samplers(
    function: Callable[[Any], Any], x: np.ndarray
) -> tuple[CurveFunction, CurveFunction | None]:
    """Returns samplers of the value and the derivative. The second is None if tracing fails."""

    def call_on_scalar(x: Any) -> jax.Array:
        y = jnp.asarray(function(x))
        if y.size != 1:
            raise ValueError(
                f"plot: {_format_label(function)} must map a scalar to a scalar, got shape "
                f"{y.shape}. Wrap it in a function that selects one element."
            )
        return y.reshape(()).astype(x.dtype)

    is_compiled = isinstance(function, CompiledCurve)
    value_and_grad = (
        function.sample if is_compiled else jax.jit(jax.vmap(jax.value_and_grad(call_on_scalar)))
    )
    try:
        value_and_grad(x)
    except jax.errors.JAXTypeError:
        return np.vectorize(lambda x: function(float(x)), otypes=[float]), None
    return lambda x: np.asarray(value_and_grad(x)[0], float), lambda x: np.asarray(
        value_and_grad(x)[1], float
    )


def _compute_finite_differences(value: CurveFunction, x: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        derivatives = np.gradient(value(x), x)
    for jump in _find_jumps(value, x):
        derivatives[abs(x - jump.at) < 1.5 * (x[1] - x[0])] = np.nan
    return derivatives


@np.errstate(invalid="ignore")
def _find_jumps(sample: CurveFunction, x: np.ndarray) -> list[_Jump]:
    """Finds discontinuities by bisecting each grid interval towards its larger difference."""
    low, high = x, np.append(x[1:], x[-1])
    at_low, at_high = sample(low), sample(high)
    heights = abs(at_high - at_low)
    finite = at_low[np.isfinite(at_low)]
    min_height = 1e-3 * np.ptp(finite) + 1e-5 * abs(finite).max() if finite.size else np.inf
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        at_middle = sample(middle)
        is_left_steeper = abs(at_middle - at_low) > abs(at_high - at_middle)
        low, at_low = (
            np.where(is_left_steeper, low, middle),
            np.where(is_left_steeper, at_low, at_middle),
        )
        high, at_high = (
            np.where(is_left_steeper, middle, high),
            np.where(is_left_steeper, at_middle, at_high),
        )

    remaining = abs(at_high - at_low)
    # The upper bound excludes poles, which have no finite limits to mark.
    is_jump = (remaining > min_height) & (remaining > heights / 10) & (remaining < heights * 10)
    margin = 4 * (x[1] - x[0]) / 2**_BISECTION_COUNT
    brackets = zip(low[is_jump] - margin / 2, high[is_jump] + margin / 2, strict=True)
    positions = sorted({_find_shortest_decimal(*bracket) for bracket in brackets})
    if not positions:
        return []
    # Padding to the grid's size avoids a recompilation.
    sides = [sample(np.resize(positions, x.size) + offset) for offset in (-margin, 0, margin)]
    jumps = map(_Jump, positions, *sides)
    return [jump for jump in jumps if np.isfinite(jump).all()]


def _find_shortest_decimal(low: float, high: float) -> float:
    """Returns the number in [low, high] with the fewest digits, the likeliest kink position."""
    candidates = (round(float(low + high) / 2, digits) for digits in range(17))
    return next((c for c in candidates if low <= c <= high), low)


def _draw_curve(ax: "Axes", x: np.ndarray, y: np.ndarray, jumps: list[_Jump], **style: Any) -> Any:
    """Draws one curve with a gap at each jump, and returns its colour."""
    x_tolerance = (x[1] - x[0]) / 100
    for jump in jumps:
        before, after = x < jump.at - x_tolerance, x > jump.at + x_tolerance
        y = np.concatenate([y[before], [jump.left, np.nan, jump.right], y[after]])
        x = np.concatenate([x[before], [jump.at] * 3, x[after]])
    (line,) = ax.plot(x, y, **style)
    color = line.get_color()
    marker_style: dict[str, Any] = {"marker": "o", "linestyle": "", "color": color}
    for jump in jumps:
        y_tolerance = 0.01 * np.ptp(jump[1:])
        for limit in {jump.left, jump.right}:
            if abs(limit - jump.value) > y_tolerance:
                ax.plot(
                    jump.at, limit, markerfacecolor=ax.get_facecolor(), zorder=3, **marker_style
                )
        ax.plot(jump.at, jump.value, zorder=4, **marker_style)
    return color
