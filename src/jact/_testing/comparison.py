"""Compares results, raises on the first mismatch, and records the checks that do not apply."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np

from .causes import Failure
from .evaluation import Evaluator
from .samples import MASK_VALUE, Samples, to_float64

type Explain = Callable[[Failure], str | None]


@dataclass
class Comparer:
    """Compares one evaluator's results.

    Attributes:
        skipped: A sentence for each check that could not be applied.
    """

    evaluator: Evaluator
    rtol: float
    atol: float
    skipped: list[str] = field(default_factory=list)

    def skip(self, check: str, reason: str | Exception) -> None:
        if isinstance(reason, Exception):
            first_line = str(reason).strip().partition("\n")[0].rstrip(".")
            reason = f"it raises {type(reason).__name__} ({first_line:.160})"
        if (sentence := f"{check}: {reason}") not in self.skipped:
            self.skipped.append(sentence)

    def is_close(self, samples: Samples, got: Any, expected: Any, slack: Any = 0) -> np.ndarray:
        """True wherever `expected` is not finite. Beyond the dtype's range, inf is close."""
        info, expected = jnp.finfo(samples.dtype), to_float64(expected)
        limited, target = (
            np.clip(y, -float(info.max), float(info.max)) for y in (to_float64(got), expected)
        )
        tolerance = self.atol * samples.scale + (self.rtol + 8 * float(info.eps)) * abs(target)
        return ~np.isfinite(expected) | (abs(limited - target) <= tolerance + slack)

    def assert_close(
        self,
        check: str,
        samples: Samples,
        got: Any,
        expected: Any,
        explain: Explain,
        compute_slack: Callable[[], Any] = lambda: 0,
    ) -> None:
        """`compute_slack` is called only if it is needed, since it evaluates the function."""
        expected = np.broadcast_to(to_float64(expected), samples.index.shape)
        if not self.is_close(samples, got, expected).all():
            is_close = self.is_close(samples, got, expected, compute_slack())
            self.assert_all(check, is_close, samples, got, expected, explain)

    def assert_all(
        self,
        check: str,
        is_valid: np.ndarray,
        samples: Samples,
        got: Any,
        expected: Any,
        explain: Explain,
    ) -> None:
        if is_valid.all():
            return
        first = np.argmin(is_valid)
        sample, target = samples.select([first]), to_float64(expected)[first]
        self.fail(
            f"{check} is wrong at {self._describe_sample(sample)}: "
            f"got {to_float64(got)[first]:.9g}, "
            f"expected {f'{target:.9g}' if np.isfinite(target) else 'a finite number'}",
            sample,
            explain,
        )

    def fail(self, message: str, sample: Samples, explain: Explain) -> None:
        cause = explain(Failure(self.evaluator, sample))
        suffix = f" Likely cause: {cause}." if cause else ""
        raise AssertionError(f"{self.evaluator.subject.name}: {message}.{suffix}")

    def name_gradient(self, column: int, noun: str = "the gradient") -> str:
        """Names a column of `Evaluator.evaluate`, other than the value's."""
        label = self.evaluator.coordinates[column - 1].label
        is_only_input = label == "x" and not self.evaluator.parameters
        return noun if is_only_input else f"{noun} in {label}"

    def _describe_sample(self, sample: Samples) -> str:
        subject = self.evaluator.subject
        parts = []
        for name, x in zip(subject.input_names, sample.inputs, strict=True):
            x = to_float64(x[0])
            numbers = np.where(abs(x) < MASK_VALUE, x, x * np.inf).ravel()
            listed = ", ".join(f"{number:.9g}" for number in numbers)
            parts.append(f"{name} = [{listed}]" if x.ndim else f"{name} = {listed}")
        if sample.mask is not None:
            parts.append(f"where = {sample.mask[0].tolist()}")
        description = f"{', '.join(parts)} ({sample.dtype})"
        if subject.output_size > 1:
            noun = "output" if subject.kind == "row" else "channel"
            description += f", {noun} {sample.index[0]}"
        return description
