"""Checks of dtypes, kinks, and the agreement between JAX's transformations."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .causes import DIFFERENTIATION_ERRORS, Failure
from .comparison import Comparer
from .samples import Sampler, Samples, to_float64

_FORWARD_MODE = "forward mode, at kinks and against reverse mode"
_BATCH = "a batch against single samples"


def check_dtype(comparer: Comparer, samples: Samples) -> None:
    """Checks that the result has the input's dtype, and its shape unless it is a row's."""
    subject = comparer.evaluator.subject
    is_row = subject.kind == "row"
    shape = subject.input_shape if is_row else (5, *subject.input_shape[1:])
    inputs = [jax.ShapeDtypeStruct(shape, samples.dtype)] * len(subject.input_names)
    with jax.enable_x64(samples.dtype == np.float64):
        outputs = jax.eval_shape(lambda *xs: subject.call(xs, None, {}), *inputs)
    for y in jax.tree.leaves(outputs):
        if y.dtype != samples.dtype or not (is_row or y.shape == shape):
            comparer.fail(
                f"the shape or dtype is wrong for x of {samples.dtype}{list(shape)}: "
                f"got {y.dtype}{list(y.shape)}, expected the same as x",
                samples.select([0]),
                Failure.explain_mixing if y.dtype == samples.dtype else Failure.explain_dtype,
            )


def check_kinks(
    comparer: Comparer, sampler: Sampler, kinks: Mapping[float, float], dtype: Any
) -> None:
    # A narrow dtype may not represent a kink's position.
    positions = [at for at in kinks if np.float32(np.array(at, dtype)) == np.float32(at)]
    if not positions:
        return
    samples, expected = (
        sampler.generate_at(np.array(positions, dtype)),
        list(map(kinks.get, positions)),
    )
    explain = functools.partial(Failure.explain_derivative, is_at_tie=True)
    reverse = comparer.evaluator.evaluate(samples)[:, 1]
    comparer.assert_close(
        "the reverse-mode gradient at a kink", samples, reverse, expected, explain
    )
    if (forward := _try_forward_mode(comparer, samples)) is not None:
        check = "the forward-mode gradient at a kink"
        comparer.assert_close(check, samples, forward[:, 0], expected, explain)


def check_forward_mode(comparer: Comparer, samples: Samples, exact: np.ndarray) -> None:
    if (forward := _try_forward_mode(comparer, samples)) is None:
        return
    for column, expected in enumerate(forward.T, 1):
        check = comparer.name_gradient(column, "reverse mode") + ", against forward mode,"
        comparer.assert_close(check, samples, exact[:, column], expected, Failure.explain_gradient)


def _try_forward_mode(comparer: Comparer, samples: Samples) -> np.ndarray | None:
    try:
        return comparer.evaluator.evaluate_forward(samples)
    except DIFFERENTIATION_ERRORS as error:
        comparer.skip(_FORWARD_MODE, error)
        return None


class BatchChecker:
    """Compares one call on all the samples with a `vmap` over them.

    That finds a function that mixes elements, and a backward rule that ignores its cotangent or
    reduces over the wrong axes. Neither shows on one sample with a cotangent of 1.
    """

    def __init__(self, comparer: Comparer, samples: Samples, exact: np.ndarray) -> None:
        self._comparer, self._evaluator = comparer, comparer.evaluator
        self._samples, self._exact = samples, exact
        self._is_row = self._evaluator.subject.kind == "row"

    def check_values(self) -> bool:
        """Returns whether the function can be compared on a batch."""
        comparer, samples = self._comparer, self._samples
        if self._evaluator.subject.is_random:
            comparer.skip(_BATCH, "its random numbers depend on the shape")
            return False
        with jax.enable_x64(True):
            arguments = [jnp.asarray(x) for x in samples.inputs], {}
            try:
                eager = to_float64(self._call(*arguments))
            except (TypeError, ValueError, IndexError) as error:
                if not self._is_row:
                    raise
                comparer.skip(_BATCH, error)
                return False
            jitted = jax.jit(self._call)(*arguments)
        comparer.assert_close("the value under jit", samples, jitted, eager, lambda _: None)
        mapped = self._exact[:, 0]
        if self._is_row and not comparer.is_close(samples, mapped, eager).all():
            comparer.skip(_BATCH, "it does not map each row along the last axis of a matrix")
            return False
        comparer.assert_close(
            "the value under vmap", samples, mapped, eager, Failure.explain_mixing
        )
        return True

    def check_gradients(self) -> None:
        comparer, evaluator, samples = self._comparer, self._evaluator, self._samples
        rng = np.random.default_rng(0)
        cotangent = rng.uniform(0.25, 2, len(samples.index)) * rng.choice(
            [-1, 1], len(samples.index)
        )
        # A masked output has no gradient.
        cotangent = np.where(np.isfinite(self._exact[:, 0]), cotangent, 0)
        expected = self._exact[:, 1:] * cotangent[:, None]

        def pull_back(inputs: Any, parameters: Any) -> Any:
            gradients = jax.vjp(self._call, inputs, parameters)[1](cotangent)
            if parameters:
                return jnp.stack([c.project(gradients[1]) for c in evaluator.coordinates])
            return jnp.column_stack(gradients[0])

        with jax.enable_x64(True):
            parameters = evaluator.get_parameters(samples.dtype)
            got = to_float64(jax.jit(pull_back)(list(samples.inputs), parameters))
        for column, terms in enumerate(expected.T, 1):
            check = comparer.name_gradient(column) + " for a batch with a random cotangent"
            if not parameters:
                explain = Failure.explain_derivative
                comparer.assert_close(check, samples, got[:, column - 1], terms, explain)
            elif not abs(got[column - 1] - terms.sum()) <= (
                comparer.atol + comparer.rtol * abs(terms).sum()
            ):
                comparer.fail(
                    f"{check} is wrong on {len(terms)} inputs (float64): "
                    f"got {got[column - 1]:.9g}, expected {terms.sum():.9g}",
                    samples.select([0]),
                    Failure.explain_derivative,
                )

    def _call(self, inputs: Any, parameters: Any) -> Array:
        """Returns each sample's output."""
        evaluator, index = self._evaluator, self._samples.index
        if not self._is_row:
            inputs = [x[:, 0] for x in jax.vmap(evaluator.expand_inputs)(inputs, index)]
        outputs = jax.tree.leaves(evaluator.subject.call(inputs, None, parameters))
        flat = jnp.concatenate([y.reshape(len(index), -1) for y in outputs], 1)
        return flat[:, 0] if flat.shape[1] == 1 else flat[np.arange(len(index)), index]
