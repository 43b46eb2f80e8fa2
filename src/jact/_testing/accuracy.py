"""Checks values and derivatives against float64, references and finite differences."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from . import differences
from .causes import DIFFERENTIATION_ERRORS, Failure
from .comparison import Comparer, Explain
from .references import ReferenceFunction, evaluate_reference
from .samples import ROUND_NUMBERS, Samples, to_float64

# The fraction of ordinary samples at which finite differences must be usable.
_MIN_COVERAGE = 0.75


@dataclass(frozen=True)
class Expectations:
    """The arguments of `check_activation` that give expected results."""

    reference: ReferenceFunction | None
    derivative: ReferenceFunction | None
    parameter_derivatives: Mapping[str, ReferenceFunction]
    kinks: Mapping[float, float]


class AccuracyChecker:
    """Checks the coordinates of one evaluator: the inputs, or the parameters."""

    def __init__(self, comparer: Comparer, expectations: Expectations) -> None:
        self._comparer, self._evaluator = comparer, comparer.evaluator
        self._expectations = expectations
        self._columns = range(1, 1 + len(self._evaluator.coordinates))

    def check_against_float64(self, samples: Samples, exact: np.ndarray) -> None:
        """Checks the results in the samples' dtype, given those in float64."""
        comparer, got = self._comparer, self._evaluator.evaluate(samples)
        value = got[:, 0]
        comparer.assert_all(
            "the value", ~np.isnan(value), samples, value, exact[:, 0], Failure.explain_value
        )
        for column in self._columns:
            gradient, expected = got[:, column], exact[:, column]
            may_overflow = np.isinf(value) | np.isfinite(expected)
            is_valid = np.isfinite(gradient) | (np.isinf(gradient) & may_overflow)
            if self._evaluator.parameters or self._evaluator.subject.kind == "row":
                is_valid |= np.isinf(value)
            check = comparer.name_gradient(column)
            comparer.assert_all(
                check, is_valid, samples, gradient, expected, Failure.explain_gradient
            )
        if self._evaluator.subject.is_random:
            comparer.skip("accuracy against float64", "its random numbers depend on the dtype")
            return
        compute_slack = functools.cache(
            lambda: differences.estimate_rounding_error(self._evaluator, samples, exact)
        )
        if self._evaluator.parameters:
            # A parameter's gradient is undefined where the value overflows.
            exact = np.where(np.isinf(got[:, :1]) & (np.arange(exact.shape[1]) > 0), np.nan, exact)
        for column in (0, *self._columns):
            comparer.assert_close(
                comparer.name_gradient(column) if column else "the value",
                samples,
                got[:, column],
                exact[:, column],
                Failure.explain_gradient if column else Failure.explain_value,
                lambda column=column: compute_slack()[:, column],
            )

    def check_against_references(
        self, samples: Samples, exact: np.ndarray, *, is_ordinary: bool = False
    ) -> None:
        """Checks the float64 results. A gradient with no reference gets finite differences."""
        expectations, evaluator = self._expectations, self._evaluator
        references = {}
        if evaluator.parameters:
            for column, coordinate in zip(self._columns, evaluator.coordinates, strict=True):
                if reference := expectations.parameter_derivatives.get(coordinate.label):
                    references[(column,)] = "parameter_derivatives", reference
        else:
            if expectations.reference is not None:
                references[(0,)] = "reference", expectations.reference
            if expectations.derivative is not None:
                references[tuple(self._columns)] = "derivative", expectations.derivative
        for columns, (name, reference) in references.items():
            self._check_reference(samples, exact, columns, name, reference)
        for column in self._columns:
            if not any(column in columns for columns in references):
                self._check_difference(samples, exact, column, is_ordinary)

    def check_second_derivative(self, samples: Samples, exact: np.ndarray) -> None:
        comparer, evaluator = self._comparer, self._evaluator
        if self._expectations.derivative is not None and evaluator.subject.kind != "elementwise":
            comparer.skip("the second derivative", "a surrogate gradient has none to compare with")
            return
        try:
            second = evaluator.evaluate_second(samples)
        except DIFFERENTIATION_ERRORS as error:
            comparer.skip("the second derivative", error)
            return
        for column in self._columns:
            check = comparer.name_gradient(column, "the second derivative")
            difference = self._compute_difference(
                samples, exact, column, lambda results: results[:, 1:] @ evaluator.weights
            )
            self._check_coverage(check, samples, difference)
            comparer.assert_close(
                check,
                samples,
                second[:, column - 1],
                difference.estimate,
                _explain_derivative(2, samples, second[:, column - 1], difference),
                lambda difference=difference: difference.uncertainty,
            )

    def _check_reference(
        self,
        samples: Samples,
        exact: np.ndarray,
        columns: tuple[int, ...],
        name: str,
        reference: ReferenceFunction,
    ) -> None:
        evaluator = self._evaluator
        expected, errors = evaluate_reference(
            name, reference, evaluator.subject, samples, len(columns)
        )

        @functools.cache
        def compute_slack() -> np.ndarray:
            # A textbook formula loses about this much to cancellation and to rounding x.
            relative_error = 64 * differences.EPS
            slack = differences.estimate_input_error(evaluator, samples, exact, relative_error)
            cancellation = relative_error * samples.magnitude * samples.scale
            if columns == (0,) or evaluator.subject.kind == "row":
                slack += cancellation[:, None]
            return slack[:, columns] + errors

        for position, column in enumerate(columns):
            self._comparer.assert_close(
                self._comparer.name_gradient(column) if column else "the value",
                samples,
                exact[:, column],
                expected[:, position],
                Failure.explain_formula,
                lambda position=position: compute_slack()[:, position],
            )

    def _check_difference(
        self, samples: Samples, exact: np.ndarray, column: int, is_ordinary: bool
    ) -> None:
        check = self._comparer.name_gradient(column)
        difference = self._compute_difference(samples, exact, column, lambda results: results[:, 0])
        if is_ordinary:
            self._check_coverage(check, samples, difference)
        self._comparer.assert_close(
            check,
            samples,
            exact[:, column],
            difference.estimate,
            _explain_derivative(1, samples, exact[:, column], difference),
            lambda: (
                difference.uncertainty
                + differences.estimate_aliasing(self._evaluator, samples, column, exact)
            ),
        )

    def _compute_difference(
        self, samples: Samples, exact: np.ndarray, column: int, quantity: differences.Quantity
    ) -> differences.Difference:
        evaluator, comparer = self._evaluator, self._comparer
        coordinate, tolerances = evaluator.coordinates[column - 1], (comparer.rtol, comparer.atol)
        difference = differences.compute_difference(
            evaluator, samples, coordinate, quantity, exact, tolerances
        )
        if coordinate.argument == 0 and self._expectations.kinks:
            difference.estimate[np.isin(samples.inputs[0], list(self._expectations.kinks))] = np.nan
        return difference

    def _check_coverage(
        self, check: str, samples: Samples, difference: differences.Difference
    ) -> None:
        """Checks that finite differences are not too noisy to use."""
        is_known = np.isfinite(difference.estimate)
        # A masked output has no derivative.
        is_known |= np.isnan(difference.left) & np.isnan(difference.right) & is_known.any()
        if is_known.mean() >= _MIN_COVERAGE:
            return
        if self._evaluator.parameters:
            self._comparer.skip(check, "it is not smooth in that parameter on most inputs")
            return
        self._comparer.assert_all(
            f"{check} from the right, against from the left,",
            is_known | _is_at_tie(samples),
            samples,
            difference.right,
            difference.left,
            Failure.explain_dtype,
        )


def _is_at_tie(samples: Samples) -> np.ndarray:
    """Returns where an input is a round number, or a row has equal entries."""
    inputs = np.column_stack([to_float64(x) for x in samples.inputs])
    has_duplicates = (np.diff(np.sort(inputs, 1), axis=1) == 0).any(1)
    return has_duplicates | np.isin(inputs, ROUND_NUMBERS).any(1)


def _explain_derivative(
    order: int, samples: Samples, got: np.ndarray, difference: differences.Difference
) -> Explain:
    def explain(failure: Failure) -> str | None:
        if not np.isfinite(got[np.isfinite(difference.estimate)]).all() and (
            cause := failure.explain_gradient()
        ):
            return cause
        # A tie explains the failure only if the derivative is right at the other samples.
        is_right = np.isclose(got, difference.estimate, 1e-3, 1e-5) | np.isnan(difference.estimate)
        is_checked = ~_is_at_tie(samples) & (difference.uncertainty < 1e-5)
        is_at_tie = bool(_is_at_tie(failure.sample)[0] and is_right[is_checked].all())
        return failure.explain_derivative(order, is_at_tie=is_at_tie)

    return explain
