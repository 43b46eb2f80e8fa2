"""Near-minimax polynomial and rational fits, in arbitrary precision."""

from collections.abc import Callable, Sequence

from mpmath import mp, mpf

type Function = Callable[[mpf], mpf]
type Coefficients = list[mpf]

_ITERATIONS = 30


def compute_chebyshev_nodes(low: float, high: float, count: int) -> list[mpf]:
    """Returns `count` Chebyshev nodes. An even count avoids the midpoint, which is often 0/0."""
    middle, radius = (mpf(high) + low) / 2, (mpf(high) - low) / 2
    return [middle - radius * mp.cospi((k + mpf(0.5)) / count) for k in range(count)]


def evaluate_polynomial(coefficients: Sequence[mpf], x: mpf) -> mpf:
    """Evaluates the polynomial at `x`. `coefficients` start at the lowest power."""
    return mp.fsum(c * x**power for power, c in enumerate(coefficients))


def fit_rational(
    function: Function, weight: Function, points: list[mpf], degrees: tuple[int, int]
) -> tuple[Coefficients, Coefficients]:
    """Finds P and Q, with Q(0) = 1, that make max |weight (P/Q - function)| small.

    Each step solves least squares on P - function Q, divided by the previous Q
    (Sanathanan and Koerner), then reweights each point by its error (Lawson).
    """
    numerator_degree, denominator_degree = degrees
    values = [function(x) for x in points]
    weights = [weight(x) for x in points]
    basis = [[x**k for x in points] for k in range(numerator_degree + 1)]
    for k in range(1, denominator_degree + 1):
        basis.append([-y * x**k for x, y in zip(points, values, strict=True)])

    lawson_weights = [mpf(1)] * len(points)
    divisors = [mpf(1)] * len(points)
    candidates = []
    for step in range(_ITERATIONS):
        scales = [
            e * (w / q) ** 2 for e, w, q in zip(lawson_weights, weights, divisors, strict=True)
        ]
        scaled = [[s * b for s, b in zip(scales, row, strict=True)] for row in basis]
        gram = mp.matrix([[mp.fdot(row, other) for other in basis] for row in scaled])
        solution = list(mp.lu_solve(gram, [mp.fdot(row, values) for row in scaled]))
        numerator, denominator = (
            solution[: numerator_degree + 1],
            [mpf(1), *solution[numerator_degree + 1 :]],
        )
        divisors = [evaluate_polynomial(denominator, x) for x in points]
        errors = [
            abs(w * (evaluate_polynomial(numerator, x) / q - y))
            for x, y, w, q in zip(points, values, weights, divisors, strict=True)
        ]
        max_error = max(errors)
        candidates.append((max_error, numerator, denominator))
        if step >= 3:  # Let Q converge before reweighting.
            lawson_weights = [
                e * error / max_error for e, error in zip(lawson_weights, errors, strict=True)
            ]
    return min(candidates)[1:]
