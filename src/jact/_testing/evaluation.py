"""Evaluates the value and the derivatives of a function on samples."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._numerics import dtypes
from .samples import Samples, to_float64
from .subject import Subject

# A larger parameter is checked along random directions, not element by element.
_MAX_COORDINATE_COUNT = 32


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A direction in the space of inputs and parameters.

    Attributes:
        label: Its name in messages.
        argument: The position of an input, or the name of a parameter.
        direction: An array of that argument's shape.
        element: The flat index of the one nonzero element of `direction`, if there is one.
    """

    label: str
    argument: int | str
    direction: np.ndarray
    element: int | None

    def project(self, gradients: Mapping[Any, Any]) -> Any:
        """Returns the derivative along this direction, given the gradient of each argument."""
        gradient = dtypes.upcast(gradients[self.argument]).ravel()
        if self.element is not None:
            return gradient[self.element]  # A product would spread another element's NaN.
        return gradient @ self.direction.ravel().astype(gradient.dtype)


# A coordinate, and the distance to move along it: a number, or one for each sample.
type Shift = tuple[Coordinate, Any]


class Evaluator:
    """Differentiates in the inputs, or in the named parameters.

    Without parameters the function is called exactly as it was given, since a concrete
    parameter can select another code path than a traced one.

    Attributes:
        coordinates: Those in which it differentiates.
        input_coordinates: Those of the inputs.
    """

    def __init__(self, subject: Subject, filler: float, names: Sequence[str] = ()) -> None:
        """`filler` is the input of the channels that a sample does not select."""
        self.subject, self._filler = subject, filler
        self.parameters = {name: subject.parameters[name] for name in names}
        shape = subject.input_shape if subject.kind == "row" else ()
        self.input_coordinates = [
            coordinate
            for position, name in enumerate(subject.input_names)
            for coordinate in _list_elements(name, position, shape)
        ]
        self.coordinates = [
            coordinate
            for item in self.parameters.items()
            for coordinate in _list_coordinates(*item)
        ] or self.input_coordinates
        # One batch size serves every group of samples, so each dtype compiles once.
        sizes = [subject.output_size, *map(np.size, self.parameters.values())]
        self._batch_size = max(16, min(1024 if shape else 8192, 2**19 // max(sizes)))
        self._reverse, self._forward, self._second = (
            jax.jit(jax.vmap(function, (0, 0, 0, None)))
            for function in (self._apply_reverse, self._apply_forward, self._apply_second)
        )
        self.weights = np.cos(np.arange(len(self.coordinates)))

    def evaluate(self, samples: Samples, shift: Shift | None = None) -> np.ndarray:
        """Returns the value in column 0, and then the derivative along each coordinate."""
        return self._call_batched(self._reverse, samples, shift)

    def evaluate_forward(self, samples: Samples) -> np.ndarray:
        """Returns the derivative along each input coordinate, in forward mode."""
        return self._call_batched(self._forward, samples)

    def evaluate_second(self, samples: Samples) -> np.ndarray:
        """Returns the gradient of the sum of the derivatives, weighted by `weights`."""
        return self._call_batched(self._second, samples)

    def list_all_coordinates(self) -> list[Coordinate]:
        return list(dict.fromkeys([*self.input_coordinates, *self.coordinates]))

    def get_size(self, samples: Samples, coordinate: Coordinate) -> Any:
        """Returns the absolute value of the element that a coordinate moves."""
        if coordinate.element is None:
            return 1.0
        if isinstance(coordinate.argument, str):
            return abs(to_float64(self.parameters[coordinate.argument]).ravel()[coordinate.element])
        x = to_float64(samples.inputs[coordinate.argument])
        return abs(x.reshape(len(x), -1)[:, coordinate.element])

    def get_parameters(self, dtype: np.dtype) -> dict[str, Any]:
        if dtype != np.float64:
            return dict(self.parameters)
        return {name: to_float64(value) for name, value in self.parameters.items()}

    def expand_inputs(self, inputs: Sequence[Any], index: Any) -> list[Array]:
        """Returns the arrays of one sample's call."""
        subject = self.subject
        if subject.kind == "row" or subject.output_size == 1:
            return [jnp.reshape(x, subject.input_shape) for x in inputs]
        # An overflow in another channel would put NaN into a shared parameter's gradient.
        is_selected = (jnp.arange(subject.output_size) == index).reshape(subject.input_shape)
        return [jnp.where(is_selected, x, self._filler) for x in inputs]

    def select_output(self, inputs: Sequence[Array], index: Any, mask: Any, parameters: Any) -> Any:
        outputs = self.subject.call(self.expand_inputs(inputs, index), mask, parameters)
        flat = jnp.concatenate([jnp.ravel(output) for output in jax.tree.leaves(outputs)])
        return flat[0] if flat.size == 1 else flat[index]

    def _apply_reverse(self, inputs: Any, index: Array, mask: Any, parameters: Any) -> Array:
        value, gradients = jax.value_and_grad(self.select_output, 3 if parameters else 0)(
            inputs, index, mask, parameters
        )
        return _stack([value, *self._project(gradients)])

    def _apply_forward(self, inputs: Any, index: Array, mask: Any, parameters: Any) -> Array:
        return _stack(
            self._project(jax.jacfwd(self.select_output)(inputs, index, mask, parameters))
        )

    def _apply_second(self, inputs: Any, *rest: Any) -> Array:
        gradients = jax.grad(lambda xs: self._apply_reverse(xs, *rest)[1:] @ self.weights)(inputs)
        return _stack(self._project(gradients))

    def _project(self, gradients: Any) -> list[Array]:
        by_argument = gradients if isinstance(gradients, dict) else dict(enumerate(gradients))
        return [coordinate.project(by_argument) for coordinate in self.coordinates]

    def _call_batched(
        self, function: Callable, samples: Samples, shift: Shift | None = None
    ) -> np.ndarray:
        inputs, parameters = list(samples.inputs), self.get_parameters(samples.dtype)
        if shift is not None:
            coordinate, distance = shift
            change, argument = (
                np.multiply.outer(distance, coordinate.direction),
                coordinate.argument,
            )
            if isinstance(argument, str):
                parameters[argument] = np.asarray(parameters[argument] + change)
            else:
                inputs[argument] = inputs[argument] + change
        count, results = len(samples.index), []
        with jax.enable_x64(samples.dtype == np.float64):
            for start in range(0, count, self._batch_size):
                batch = np.minimum(np.arange(start, start + self._batch_size), count - 1)
                mask = None if samples.mask is None else samples.mask[batch]
                batches = [x[batch] for x in inputs]
                results.append(
                    to_float64(function(batches, samples.index[batch], mask, parameters))
                )
        return np.concatenate(results)[:count]


def _stack(scalars: Sequence[Array]) -> Array:
    return jnp.stack([jnp.asarray(x, float) for x in scalars])


def _list_elements(name: str, argument: int | str, shape: tuple[int, ...]) -> list[Coordinate]:
    units = np.eye(math.prod(shape)).reshape(-1, *shape)
    return [
        Coordinate(name + (str(list(element)) if shape else ""), argument, units[k], k)
        for k, element in enumerate(np.ndindex(shape))
    ]


def _list_coordinates(name: str, value: Any) -> list[Coordinate]:
    value = to_float64(value)
    if value.size <= _MAX_COORDINATE_COUNT:
        return _list_elements(name, name, value.shape)
    # Each element moves in proportion to its size, and an element at 0 moves as one at 1.
    rng, size = np.random.default_rng(0), np.where(np.isfinite(value) & (value != 0), abs(value), 1)
    directions = size * rng.uniform(0.5, 1, (2, *value.shape)) * rng.choice([-1, 1], value.shape)
    return [Coordinate(f"{name} (along a random direction)", name, d, None) for d in directions]
