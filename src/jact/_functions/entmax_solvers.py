"""Finds the probabilities of entmax from sums alone, since sorting is slow in XLA.

With a = alpha - 1, p = (a (x - z) + c)^(1/a) where that base is positive, for any origin z.
Above alpha = 1.5 a tiny probability still has a large gradient, so its base must be free of
cancellation. There z is the minimum logit in the support (the "edge"), so that every base is a
sum of positive terms.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.rows import RowReducer, make_safe_divisor
from .._numerics.piecewise import clamp_max, clamp_min, make_nan_factor


def _iterate[State](
    step: Callable[[State], tuple[State, Array]], initial_state: State, max_steps: Array
) -> State:
    """Applies `step` to each row until it returns False, or at most `max_steps` times."""

    def advance_rows(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, remaining_steps = carry
        new_state, unfinished = step(state)
        next_state = jax.tree.map(
            lambda new, old: jnp.where(remaining_steps > 0, new, old), new_state, state
        )
        return next_state, jnp.where(unfinished, remaining_steps - 1, 0)

    return lax.while_loop(
        lambda carry: jnp.any(carry[1] > 0), advance_rows, (initial_state, max_steps)
    )[0]


def _make_step_limits(like: Array, count: int, is_selected: Array | bool = True) -> Array:
    return jnp.where(is_selected, count, jnp.zeros_like(like, jnp.int32))


def _get_eps(x: Array) -> float:
    return float(jnp.finfo(x.dtype).eps)


def _compute_bases(scaled: Array, c: Array) -> Array:
    return jnp.where(scaled + c <= 0, 0.0, scaled + c)


def _solve_offset(rows: RowReducer, scaled: Array, initial_offset: Array, power: int) -> Array:
    """Returns the c at which the bases have norm 1, by Newton's method. The norm is convex in c."""
    scaled = lax.stop_gradient(scaled)

    def step(c: Array) -> tuple[Array, Array]:
        bases = _compute_bases(scaled, c)
        if power == 1:
            excess, derivative = rows.reduce_sum(bases) - 1, rows.reduce_sum(jnp.sign(bases))
        else:
            mass = rows.reduce_sum(bases * bases)
            excess, derivative = mass - jnp.sqrt(mass), rows.reduce_sum(bases)
        update = jnp.where(derivative > 0, excess / make_safe_divisor(derivative), 0.0)
        next_c, step_size = c - update, abs(update)
        return next_c, step_size > 8 * _get_eps(c) * (abs(c) + 1 / make_safe_divisor(derivative))

    return _iterate(step, initial_offset, _make_step_limits(initial_offset, 60))


def sparsemax(rows: RowReducer, logits: Array) -> Array:
    row_max = rows.reduce_max(logits)
    c = _solve_offset(rows, logits - row_max, jnp.ones_like(row_max), power=1)
    # Solve again relative to the edge. The margin includes logits that rounding may have excluded.
    margin = 32 * _get_eps(c) * c
    edge = rows.reduce_min(jnp.where((logits - row_max) + c > -margin, logits, row_max))
    bases = _compute_bases(
        logits - edge, _solve_offset(rows, logits - edge, (edge - row_max) + c + margin, power=1)
    )
    # Exclude a logit that equals the threshold, regardless of the direction of rounding.
    bases = jnp.where(bases * rows.reduce_sum(jnp.sign(bases)) < 2 * _get_eps(c), 0.0, bases)
    # The exact solution on this support, which also makes the result differentiable.
    support = jnp.sign(bases)
    shift = (1 - rows.reduce_sum(bases)) / make_safe_divisor(rows.reduce_sum(support))
    return clamp_max(clamp_min(bases + support * shift, 0.0), 1.0)


def entmax15(rows: RowReducer, logits: Array) -> Array:
    row_max = rows.reduce_max(logits)
    scaled = 0.5 * (logits - row_max)
    bases = _compute_bases(scaled, _solve_offset(rows, scaled, jnp.ones_like(row_max), power=2))
    # The exact solution on this support, as in `sparsemax`. The shift is the root of a quadratic.
    support, deficit = jnp.sign(bases), 1 - rows.reduce_sum(bases * bases)
    base_sum = make_safe_divisor(rows.reduce_sum(bases))
    discriminant = base_sum * base_sum + rows.reduce_sum(support) * deficit
    shift = deficit / (base_sum + jnp.sqrt(discriminant))
    return clamp_max(clamp_min(bases + support * shift, 0.0) ** 2, 1.0)


def entmax(rows: RowReducer, logits: Array, alpha: Array) -> Array:
    """Solves for any `alpha` >= 1. The result is not differentiable."""
    row_max = rows.reduce_max(logits)
    shifted_logits, a = logits - row_max, alpha - 1 + jnp.zeros_like(row_max)
    is_small_alpha = a <= 0.5
    small_alpha_result = _solve_from_maximum(
        rows, shifted_logits, jnp.clip(a, 1e-15, 0.5), is_small_alpha
    )
    large_alpha_result = _solve_from_edge(rows, logits, row_max, clamp_min(a, 0.5), ~is_small_alpha)
    is_valid = (rows.reduce_sum(rows.upcast(~(shifted_logits <= 0))) == 0) & (a >= 0)
    p = jnp.where(is_small_alpha, small_alpha_result, large_alpha_result)
    return clamp_max(p, 1.0) * make_nan_factor(is_valid, logits.dtype)


def _solve_from_maximum(
    rows: RowReducer, shifted_logits: Array, a: Array, is_selected: Array
) -> Array:
    """Runs Newton's method as in `_solve_offset`, on log(max p), which is accurate as a -> 0."""

    def compute_ratios(log_max_p: Array) -> tuple[Array, Array, Array]:
        """Returns p / max(p), base / max(base) - 1, and base / max(base)."""
        base_minus_one = clamp_min(a * jnp.exp(log_max_p) ** -a * shifted_logits, -1.0)
        is_in_support = base_minus_one > -1
        log_base = jnp.log1p(jnp.where(is_in_support, base_minus_one, 0.0))
        p = jnp.where(is_in_support, jnp.exp(log_base / a), 0.0)
        return p, base_minus_one, jnp.where(is_in_support, 1 + base_minus_one, 1.0)

    def step(log_max_p: Array) -> tuple[Array, Array]:
        p, base_minus_one, base = compute_ratios(log_max_p)
        mass = make_safe_divisor(rows.reduce_sum(p))
        extra = rows.reduce_sum(p * -base_minus_one / base)
        # The new largest base is a weighted mean of the old one and mass^-a.
        weights = extra / (mass + extra), mass / (mass + extra)
        logs = a * log_max_p, -a * jnp.log(mass)
        mean = weights[0] * jnp.exp(logs[0]) + weights[1] * jnp.exp(logs[1])
        mean_minus_one = weights[0] * jnp.expm1(logs[0]) + weights[1] * jnp.expm1(logs[1])
        next_log_max = jnp.where(mean < 0.5, jnp.log(mean), jnp.log1p(mean_minus_one)) / a
        return next_log_max, abs(next_log_max - log_max_p) > _get_eps(next_log_max) ** 0.5

    log_max_p = _iterate(step, jnp.zeros_like(a), _make_step_limits(a, 60, is_selected))
    p, _, base = compute_ratios(log_max_p)
    p = p * jnp.exp(log_max_p)
    update = p / base * ((1 - rows.reduce_sum(p)) / make_safe_divisor(rows.reduce_sum(p / base)))
    return clamp_min(p + update, 0.0)


def _compute_root(bases: Array, max_base: Array, a: Array) -> Array:
    """Returns bases^(1/a) where `bases` > 0, else 0. It is most accurate near `max_base`."""
    ratio = jnp.where(bases > 0, bases * (1 / make_safe_divisor(max_base)), 1.0)
    return jnp.where(bases > 0, max_base ** (1 / a) * jnp.exp(jnp.log(ratio) * (1 / a)), 0.0)


def _find_support_edge(
    rows: RowReducer, logits: Array, row_max: Array, a: Array, is_selected: Array
) -> tuple[Array, Array]:
    """Returns the minimum logit in the support, by bisection, and the mass of larger logits."""

    def step(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        low, edge, mass = state
        middle = 0.5 * low + 0.5 * edge
        middle = jnp.where((middle > low) & (middle < edge), middle, low)
        trial = rows.reduce_max(jnp.where(logits <= middle, logits, low))
        trial_mass = rows.reduce_sum(_compute_root(a * (logits - trial), a * (row_max - trial), a))
        next_logit = rows.reduce_min(jnp.where(logits > trial, logits, edge))
        state = jax.tree.map(
            lambda inside, outside: jnp.where(trial_mass < 1, inside, outside),
            (low, trial, trial_mass),
            (next_logit, edge, mass),
        )
        return state, state[0] < state[1]

    # The largest base is at most 1.
    low = rows.reduce_min(jnp.where(a * (logits - row_max) > -1.001, logits, row_max))
    max_bisections = 2 * jnp.finfo(a.dtype).maxexp + 64
    return _iterate(
        step, (low, row_max, jnp.zeros_like(a)), _make_step_limits(a, max_bisections, is_selected)
    )[1:]


def _solve_from_edge(
    rows: RowReducer, logits: Array, row_max: Array, a: Array, is_selected: Array
) -> Array:
    """Runs Newton's method on the minimum probability q. The mass is convex in q^min(a, 1)."""
    edge, mass_above = _find_support_edge(rows, logits, row_max, a, is_selected)
    above_edge, power = logits - edge, clamp_max(a, 1.0)

    def compute_probabilities(min_p: Array) -> tuple[Array, Array]:
        """Returns each probability, and its derivative with respect to `min_p`."""
        min_base = min_p**a
        bases = jnp.where(above_edge > 0, a * above_edge + min_base, 0.0)
        p = _compute_root(bases, a * (row_max - edge) + min_base, a)
        derivatives = p * (min_base / min_p) / make_safe_divisor(bases)
        return jnp.where(above_edge == 0, min_p, p), jnp.where(above_edge == 0, 1.0, derivatives)

    def step(min_p: Array) -> tuple[Array, Array]:
        p, derivatives = compute_probabilities(min_p)
        excess, derivative = rows.reduce_sum(p) - 1, rows.reduce_sum(derivatives)
        update = jnp.where(derivative > 0, excess / (make_safe_divisor(derivative) * min_p), 0.0)
        is_large = (abs(excess) > 8 * _get_eps(p)) & (abs(update) * a > _get_eps(p) ** 0.5)
        return min_p * clamp_min(1 - power * update, 1 / 64) ** (1 / power), is_large

    tie_count = make_safe_divisor(rows.reduce_sum(rows.upcast(above_edge == 0)))
    p, derivatives = compute_probabilities(
        _iterate(step, (1 - mass_above) / tie_count, _make_step_limits(a, 60, is_selected))
    )
    shift = (1 - rows.reduce_sum(p)) / make_safe_divisor(rows.reduce_sum(derivatives))
    return clamp_min(p + derivatives * shift, 0.5 * p)
