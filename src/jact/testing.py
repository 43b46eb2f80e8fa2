"""Checks of an activation for users' own test suites. They need no test framework."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ._testing import consistency
from ._testing.accuracy import AccuracyChecker, Expectations
from ._testing.causes import DIFFERENTIATION_ERRORS
from ._testing.comparison import Comparer
from ._testing.evaluation import Evaluator
from ._testing.samples import Sampler, Samples
from ._testing.subject import INPUT_NAMES, Subject

__all__ = ["check_activation"]


def check_activation(
    fn: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    *,
    kind: Literal["elementwise", "gated", "row"] = "elementwise",
    derivative: Callable[..., Any] | None = None,
    parameter_derivatives: Mapping[str, Callable[..., Any]] | None = None,
    kinks: Mapping[float, float] | None = None,
    domain: tuple[float, float] = (-math.inf, math.inf),
    row_size: int | None = None,
    dtypes: Sequence[DTypeLike] = (jnp.float32, jnp.bfloat16, jnp.float16),
    rtol: float = 1e-5,
    atol: float = 1e-6,
    seed: int = 0,
) -> list[str]:
    """Checks a function and its derivatives, and raises at the first failed check.

    In each dtype it compares the value and the gradients with the function's own in float64,
    over the whole range: on every input in 16 bits, and on every binade in wider dtypes. It
    compares those float64 results with the reference and with finite differences. It also checks
    dtypes, `jit` and `vmap`, forward against reverse mode, `kinks` and the second derivative.

    Args:
        fn: The function. The gradient is checked in each float that `functools.partial` or
            `jact.get` binds, including those in arrays and pytrees.
        reference: The expected values, as a function of float64 NumPy inputs. It may be
            the textbook formula: overflows are ignored, and cancellation error is allowed for.
        kind: "elementwise" for `fn(x)`, "gated" for `fn(gate, value)`, or "row" for a function
            of a vector, such as softmax.
        derivative: The expected gradient with respect to the inputs, as a function like
            `reference`. It returns a pair for a gated unit, and the Jacobian for a row. It
            replaces finite differences, so pass it to check a surrogate gradient.
        parameter_derivatives: The expected gradient of each scalar parameter, by name.
        kinks: The expected gradient at each of these inputs. For a gated unit, that is the
            gradient in the gate at a value of 1.
        domain: The open interval of x, of the gate, or of each entry of a row.
        row_size: The length of a row. The default is 8, or a size that `fn` accepts.
        dtypes: The dtypes that `fn` must preserve and be accurate in.
        rtol: The relative tolerance in float64. Narrower dtypes add their own rounding.
        atol: The absolute tolerance in float64.
        seed: The random seed for the inputs.

    Returns:
        Each check that could not be applied, with the reason. These are also printed.

    Raises:
        AssertionError: It gives the check, the input and both numbers, and the likely cause if
            the function's jaxpr shows one.

    Examples:
        >>> from jact.testing import check_activation
        >>> check_activation(jact.relu, lambda x: x * (x > 0), kinks={0.0: 0.0})
        []
    """
    _validate_arguments(fn, kind, kinks, domain, row_size)
    subject = Subject(fn, kind, row_size)
    expectations = Expectations(reference, derivative, parameter_derivatives or {}, kinks or {})
    scalars = [name for name, value in subject.parameters.items() if np.ndim(value) == 0]
    if unknown := sorted(expectations.parameter_derivatives.keys() - scalars):
        raise ValueError(
            f"check_activation: parameter_derivatives has {unknown[0]!r}, which is not a bound "
            f"scalar parameter. Those of {subject.name}: {', '.join(scalars) or 'none'}."
        )
    sampler = Sampler(subject, domain, seed)
    ordinary = sampler.generate_ordinary()
    filler = float(ordinary.inputs[0].flat[-1])
    comparer = Comparer(Evaluator(subject, filler), rtol, atol)
    with np.errstate(all="ignore"):
        for dtype in dtypes:
            consistency.check_dtype(comparer, ordinary.astype(dtype))
            consistency.check_kinks(comparer, sampler, expectations.kinks, dtype)
        comparers = [comparer]
        if names := _list_traceable_parameters(comparer, ordinary):
            comparers.append(
                Comparer(Evaluator(subject, filler, names), rtol, atol, comparer.skipped)
            )
        for group_comparer in comparers:
            _check_ordinary_inputs(group_comparer, expectations, ordinary)
        for group_comparer in comparers:
            for dtype in dtypes:
                _check_whole_range(group_comparer, expectations, sampler, dtype)
    for description in comparer.skipped:
        print(f"check_activation: {subject.name}: could not check {description}.")
    return comparer.skipped


def _validate_arguments(
    fn: Any, kind: Any, kinks: Any, domain: tuple[float, float], row_size: Any
) -> None:
    if not callable(fn):
        raise TypeError(f"check_activation: fn must be a function, got {fn!r:.60}.")
    if not isinstance(kind, str) or kind not in INPUT_NAMES:
        raise ValueError(
            f"check_activation: kind must be one of {tuple(INPUT_NAMES)}, got kind={kind!r:.60}."
        )
    if not domain[0] < domain[1]:
        raise ValueError(
            f"check_activation: domain must be (low, high) with low < high, got domain={domain}."
        )
    if kinks and kind == "row":
        raise ValueError(
            f'check_activation: kinks does not apply to kind="row", got kinks={kinks!r:.60}.'
        )
    if row_size is not None and not (kind == "row" and isinstance(row_size, int) and row_size > 1):
        raise ValueError(
            'check_activation: row_size must be an integer >= 2 and needs kind="row", '
            f"got row_size={row_size!r:.60} and kind={kind!r}."
        )


def _list_traceable_parameters(comparer: Comparer, samples: Samples) -> list[str]:
    """Returns the parameters that JAX can differentiate, and records the others as skipped."""
    evaluator, names = comparer.evaluator, []
    inputs = [x[0] for x in samples.inputs]
    for name, value in evaluator.subject.parameters.items():
        if evaluator.subject.is_declared_constant(name):
            comparer.skip(f"the gradient in {name}", "it is in nondiff_argnums")
            continue
        try:
            with jax.enable_x64(True):
                gradient = jax.grad(evaluator.select_output, 3)
                parameters = {name: jax.ShapeDtypeStruct(np.shape(value), jnp.result_type(float))}
                jax.eval_shape(gradient, inputs, 0, None, parameters)
        except (*DIFFERENTIATION_ERRORS, jax.errors.UnexpectedTracerError) as error:
            comparer.skip(f"the gradient in {name}", error)
        else:
            names.append(name)
    return names


def _check_ordinary_inputs(
    comparer: Comparer, expectations: Expectations, samples: Samples
) -> None:
    exact, are_inputs = comparer.evaluator.evaluate(samples), not comparer.evaluator.parameters
    accuracy = AccuracyChecker(comparer, expectations)
    batch = consistency.BatchChecker(comparer, samples, exact)
    has_batches = batch.check_values()
    if are_inputs:
        consistency.check_forward_mode(comparer, samples, exact)
    accuracy.check_against_references(samples, exact, is_ordinary=True)
    if has_batches:
        batch.check_gradients()
    if are_inputs:
        accuracy.check_second_derivative(samples, exact)


def _check_whole_range(
    comparer: Comparer, expectations: Expectations, sampler: Sampler, dtype: DTypeLike
) -> None:
    evaluate, accuracy = comparer.evaluator.evaluate, AccuracyChecker(comparer, expectations)
    for samples in sampler.iter_whole_range(dtype, lambda samples: evaluate(samples)[:, 0]):
        if len(samples.index):
            exact = evaluate(samples.widen())
            accuracy.check_against_float64(samples, exact)
            accuracy.check_against_references(samples.widen(), exact)
