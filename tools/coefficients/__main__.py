"""Writes src/jact/_numerics/coefficients.py. With --check, fails if that file is out of date."""

import argparse
import sys
from dataclasses import dataclass

import numpy as np
from mpmath import mp, mpf

from .. import ROOT
from . import minimax
from .minimax import Function

mp.dps = 120
OUTPUT_PATH = ROOT / "src" / "jact" / "_numerics" / "coefficients.py"
PRECISIONS = ("bfloat16", "half", "single", "double")
MAX_REDUCED_ARGUMENT = 0.3467  # ln(2) / 2, plus a margin for rounding x / ln(2).

HEADER = '''"""Polynomial coefficients, lowest power first, for each working precision.

Written by `python -m tools.coefficients`. Do not edit it. Each error is the
largest relative error that the rounded coefficients cause in the primitive.
"""
'''


@dataclass
class Table:
    """One approximation. A degree is an int, or a pair for a rational function."""

    name: str
    formula: str
    function: Function
    weight: Function
    interval: tuple[float, float]
    degrees: tuple[int | tuple[int, int], ...]
    double_interval: tuple[float, float] | None = None
    # An exponent that concentrates the nodes near 0 on a long interval.
    node_exponent: int = 1


def make_relative_fit(function: Function) -> dict[str, Function]:
    return {"function": function, "weight": lambda x: 1 / function(x)}


def mills_ratio(a: mpf) -> mpf:
    return mp.ncdf(-a) * mp.exp(a * a / 2)


def tail_excess(a: mpf) -> mpf:
    return (1 / mills_ratio(a) - 2) / a


def gelu_derivative_factor(a: mpf) -> mpf:
    return (mills_ratio(a) - a * mp.npdf(0)) / (GELU_MINIMUM - a)


def shrink_fraction(s: mpf) -> mpf:
    x = mp.sqrt(s)
    return x**3 / (x - mp.tanh(x))


GELU_MINIMUM = mp.findroot(lambda a: mp.ncdf(-a) - a * mp.npdf(a), 0.75)
TANH_SATURATION = 4.625  # Above this, tanh rounds to 1 in float16.
LOG1P_FIT = {"function": lambda x: 1 / mp.log1p(x) - 1 / x, "weight": mp.log1p}

TABLES = [
    Table(
        "EXPM1",
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        interval=(-MAX_REDUCED_ARGUMENT, MAX_REDUCED_ARGUMENT),
        degrees=(1, 2, 4, 10),
    ),
    Table(
        "COTH",
        "exp(r) = (P(s) + r) / (P(s) - r), s = r^2",
        lambda s: mp.sqrt(s) * mp.coth(mp.sqrt(s) / 2),
        lambda s: mp.sqrt(s) / 2,
        interval=(0, MAX_REDUCED_ARGUMENT**2),
        degrees=(0, 1, 2, 5),
    ),
    Table(
        "LOG1P",
        "log(1 + x) = x / (1 + x P(x))",
        **LOG1P_FIT,
        interval=(0, 1),
        degrees=(1, 2, 6, 17),
    ),
    Table(
        "LOG1P_BELOW",
        "log(1 + x) = x / (1 + x P(x))",
        **LOG1P_FIT,
        interval=(-0.5, 0),
        degrees=(1, 2, 6, 17),
    ),
    Table(
        "TANH",
        "tanh(x) = x P(s) / Q(s), s = x^2",
        **make_relative_fit(lambda s: mp.tanh(mp.sqrt(s)) / mp.sqrt(s)),
        interval=(0, TANH_SATURATION**2),
        degrees=((1, 2), (2, 2)),
    ),
    Table(
        "NORMAL_TAIL",
        "Phi(-a) = exp(-a^2 / 2) / (2 + a P(a) / Q(a))",
        tail_excess,
        lambda a: a * mills_ratio(a),
        interval=(0, 13.3),
        double_interval=(0, 37.7),
        degrees=((1, 1), (2, 2), (4, 4), (9, 9)),
        node_exponent=2,
    ),
    Table(
        "GELU_DERIVATIVE",
        "Phi(-a) - a phi(a) = exp(-a^2 / 2) (GELU_MINIMUM - a) P(a) / Q(a)",
        **make_relative_fit(gelu_derivative_factor),
        interval=(0, 13.3),
        double_interval=(0, 37.7),
        degrees=((2, 1), (2, 2), (4, 4), (9, 9)),
        node_exponent=2,
    ),
    Table(
        "TANH_SHRINK",
        "x - tanh(x) = x^3 / P(s), s = x^2",
        **make_relative_fit(shrink_fraction),
        interval=(0, 4),
        degrees=(2, 2, 5, 12),
    ),
    Table(
        "SIN_PI",
        "sin(pi r) = r P(s), s = r^2",
        **make_relative_fit(lambda s: mp.sinpi(mp.sqrt(s)) / mp.sqrt(s)),
        interval=(0, 0.25),
        degrees=(2, 3, 4, 8),
    ),
]


def round_to_literal(value: mpf, precision: str) -> float:
    """Returns the shortest decimal that parses to `value` rounded to the compute dtype."""
    return float(value) if precision == "double" else float(str(np.float32(value)))


def render_entry(table: Table, precision: str, degree: int | tuple[int, int]) -> list[str]:
    low, high = (precision == "double" and table.double_interval) or table.interval

    def compute_nodes(count: int) -> list[mpf]:
        return [
            low + (high - low) * u**table.node_exponent
            for u in minimax.compute_chebyshev_nodes(0, 1, count)
        ]

    degrees = degree if isinstance(degree, tuple) else (degree, 0)
    fitted = minimax.fit_rational(table.function, table.weight, compute_nodes(60), degrees)
    numerator, denominator = ([round_to_literal(c, precision) for c in part] for part in fitted)
    round_to_precision = float if precision == "double" else lambda c: float(np.float32(c))

    def compute_error(x: mpf) -> mpf:
        p, q = (
            minimax.evaluate_polynomial([round_to_precision(c) for c in part], x)
            for part in (numerator, denominator)
        )
        return abs(table.weight(x) * (p / q - table.function(x)))

    max_error = float(max(map(compute_error, compute_nodes(400))))
    stored = (tuple(numerator), tuple(denominator)) if degrees[1] else tuple(numerator)
    return [
        f"    # [{low:.4g}, {high:.4g}], degree {degree}, error {max_error:.1e}",
        f'    "{precision}": {stored},',
    ]


def render_module() -> str:
    lines = [HEADER, "# fmt: off", f"GELU_MINIMUM = {float(GELU_MINIMUM)}"]
    lines.append(f"TANH_SATURATION = {TANH_SATURATION}")
    for table in TABLES:
        lines += ["", f"# {table.formula}", f"{table.name} = {{"]
        for precision, degree in zip(PRECISIONS, table.degrees, strict=False):
            lines += render_entry(table, precision, degree)
        lines.append("}")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        OUTPUT_PATH.write_text(render_module())
    elif OUTPUT_PATH.read_text() != render_module():
        sys.exit(f"{OUTPUT_PATH.name} does not match its generator: run {sys.argv[0]}")


if __name__ == "__main__":
    main()
