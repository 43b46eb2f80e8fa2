"""The validation, broadcasting and dtype promotion that all activations share."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax import Array, lax

from .._numerics import dtypes
from . import checks


class Operands(NamedTuple):
    """The arrays of one call. Each is a scalar or has the rank of the result.

    Attributes:
        inputs: The inputs, in the result's dtype.
        parameters: The parameters, in the compute dtype unless they are a PRNG key or a mask.
        shape: The broadcast shape of the inputs and the parameters.
        original_inputs: The inputs before conversion, which determine the result's weak type.
    """

    inputs: list[Array]
    parameters: list[Array]
    shape: tuple[int, ...]
    original_inputs: list[Array]

    @property
    def dtype(self) -> np.dtype:
        return self.inputs[0].dtype

    def cast_result(self, y: Array) -> Array:
        """Returns y in the result's dtype, weakly typed if the original inputs were."""
        return dtypes.propagate_weak_type(self.original_inputs, dtypes.convert(y, self.dtype))


def prepare_operands(
    function: str, inputs: Mapping[str, Array], parameters: Mapping[str, Array]
) -> Operands:
    """Validates the arrays, promotes their dtypes and aligns their ranks.

    The keys of `inputs` and `parameters` are the argument names that errors report.
    """
    named = {**inputs, **parameters}
    shape = checks.check_broadcastable(function, {name: x.shape for name, x in named.items()})
    dtype = dtypes.get_result_dtype(list(inputs.values()))

    def align_operand(name: str, x: Array) -> Array:
        if name == "key" and dtypes.is_key(x):
            return x
        if name != "where" or x.dtype != bool:
            checks.check_real(function, name, x)
            x = dtypes.convert(x, dtype if name in inputs else dtypes.get_compute_dtype(dtype))
        # Add leading axes explicitly, since `jax_numpy_rank_promotion` may be "raise".
        return x if x.ndim in (0, len(shape)) else lax.expand_dims(x, range(len(shape) - x.ndim))

    aligned = [align_operand(name, x) for name, x in named.items()]
    return Operands(aligned[: len(inputs)], aligned[len(inputs) :], shape, list(inputs.values()))
