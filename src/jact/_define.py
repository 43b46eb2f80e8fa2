"""Turns a user's formula into an activation, through the same builder as jact's own."""

import functools
import inspect
import math
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer
from jax.extend.core import jaxpr_as_fun

from ._arguments import (
    ArgumentLayout,
    Shapes,
    find_whole_arrays,
    flatten_arguments,
    list_array_shapes,
)
from ._core import checks
from ._core.activation_op import ActivationOp
from ._core.checks import KinkGrad
from ._core.formula import Formula
from ._core.kinks import Kink
from ._core.operands import Operands
from ._numerics import dtypes
from ._numerics.backend import MathBackend
from ._numerics.derivatives import forward_derivative
from ._numerics.piecewise import (
    Numeric,
)
from ._wrappers import USER_PREFIX

type Scalar = Callable[..., Any]
type Kinks = Mapping[float, KinkGrad]

_KINK_GRAD = inspect.Parameter("kink_grad", inspect.Parameter.KEYWORD_ONLY, default=None)


class Defined:
    """An activation made by `define`. It takes the formula's own arguments."""

    def __init__(
        self, formula: Scalar, derivative: Scalar | None, kinks: Kinks | None, name: str | None
    ) -> None:
        functools.update_wrapper(self, formula, updated=())
        self.__name__: str = name or getattr(formula, "__name__", type(formula).__name__)
        self._kinks = _parse_kinks(kinks or {})
        self._init_arguments = (formula, derivative, dict(kinks or {}), name)
        arguments = _list_arguments(formula)
        self._input = arguments[0].name
        self._defaults = {a.name: a.default for a in arguments[1:] if a.default is not a.empty}
        self._formula_signature = inspect.Signature(arguments)
        self.__signature__ = inspect.Signature(arguments + [_KINK_GRAD] * bool(self._kinks))
        self._get_op = functools.cache(self._build_op)
        self._infer_layout = functools.cache(self._find_whole_arrays)

    def __call__(self, *args: Any, kink_grad: KinkGrad = None, **kwargs: Any) -> Array:
        if kink_grad is not None and not self._kinks:
            raise TypeError(
                f"{self.__name__}: kink_grad needs a kink, got kink_grad={kink_grad!r} "
                "for a function with no kinks. Declare one with define(..., kinks={0.0: 'left'})."
            )
        if len(args) == 1 and not kwargs:
            x, (op, leaves) = args[0], self._default_binding
        else:
            x, op, leaves = self._bind(*args, **kwargs)
        return op(x, *op.layout.to_operands(leaves), kink_grad=kink_grad)

    def __repr__(self) -> str:
        return f"<jact activation {self.__name__}>"

    def __reduce__(self) -> Any:
        # A decorated formula's name refers to this object, so it must be pickled by name.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Defined, self._init_arguments

    @functools.cached_property
    def _default_binding(self) -> tuple["_DefinedOp", list[Any]]:
        return self._bind(None)[1:]

    def _bind(self, *args: Any, **kwargs: Any) -> tuple[Any, "_DefinedOp", list[Any]]:
        """Returns x, the `ActivationOp` for these arguments, and their traced leaves."""
        try:
            arguments = self._defaults | self._formula_signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.__name__}{self.__signature__}: {error}") from None
        x = arguments.pop(self._input)
        layout, leaves = flatten_arguments(self.__name__, arguments)
        if shapes := list_array_shapes(leaves):
            layout = self._infer_layout(layout, shapes)
        return x, self._get_op(layout), leaves

    def _find_whole_arrays(self, layout: ArgumentLayout, shapes: Shapes) -> ArgumentLayout:
        functions = [function for function in self._init_arguments[:2] if function is not None]

        def evaluate(x: Array, arguments: dict[str, Any]) -> list[Array]:
            return [self._call_scalar(function, x, arguments) for function in functions]

        return find_whole_arrays(evaluate, layout, shapes)

    def _build_op(self, layout: ArgumentLayout) -> "_DefinedOp":
        def bind_operands(scalar: Scalar) -> Scalar:
            return lambda x, *operands: self._call_scalar(scalar, x, layout.from_operands(operands))

        formula, derivative = self._init_arguments[:2]
        scalars = bind_operands(formula), derivative and bind_operands(derivative)
        return _DefinedOp(self, *scalars, self._kinks, self._input, layout)

    def _call_scalar(self, scalar: Scalar, x: Array, arguments: dict[str, Any]) -> Array:
        bound = self._formula_signature.bind_partial()
        bound.arguments.update({self._input: x, **arguments})
        return self._check_result(scalar(*bound.args, **bound.kwargs), x)

    def _check_result(self, result: Any, x: Array) -> Array:
        result = jnp.asarray(checks.check_array_like(self.__name__, "the formula's result", result))
        checks.check_real(self.__name__, "the formula's result", result)
        if result.shape != ():
            raise ValueError(
                f"{self.__name__}: the formula must map a scalar to a scalar, got shape "
                f"{result.shape}. An array parameter must be used either as a scalar, "
                "which broadcasts against x, or whole, as a vector of coefficients."
            )
        return dtypes.convert(result, x.dtype)


class _DefinedOp(ActivationOp):
    """Traces the user's functions at each call, since their closures may change before lowering."""

    _prefix = USER_PREFIX

    def __init__(
        self,
        function: Defined,
        value: Scalar,
        derivative: Scalar | None,
        kinks: list[Kink],
        input_name: str,
        layout: ArgumentLayout,
    ) -> None:
        super().__init__(function, inputs=[input_name], parameters=layout.list_operand_names())
        self.layout = layout
        self._value, self._derivative, self._kinks = value, derivative, kinks

    def _get_formulas(self, operands: Operands) -> Sequence[Formula]:
        x = dtypes.upcast(operands.inputs[0])
        arguments = (x, *(operands.parameters or self.defaults))
        scalars = [jnp.zeros_like(argument, x.dtype, shape=()) for argument in arguments]
        value = self._trace_and_vectorize(self._value, scalars)
        derivative = (
            self._trace_and_vectorize(self._derivative, scalars) if self._derivative else None
        )
        pieces = functools.partial(
            _compute_piecewise_derivative, derivative or forward_derivative(value), self._kinks
        )
        formula = Formula(
            lambda backend, *arguments: value(*arguments),
            pieces,
            lambda *_: self._kinks,
            needs_rule=bool(derivative or self._kinks),
        )
        return [formula]

    def _trace_and_vectorize(
        self, scalar: Scalar, scalars: Sequence[Array]
    ) -> Callable[..., Array]:
        """Traces `scalar` with its current closure, and returns it vectorised over elements."""
        jaxpr = jax.make_jaxpr(scalar)(*scalars)
        if any(isinstance(constant, Tracer) for constant in jaxpr.consts):
            raise TypeError(
                f"{self.name}: the formula closes over a traced value, which its JVP rule "
                "cannot differentiate. Pass that value as an argument."
            )
        vectorized = jnp.vectorize(lambda *xs: jaxpr_as_fun(jaxpr)(*xs)[0])
        return lambda x, *rest: vectorized(x, *(jnp.asarray(p, x.dtype) for p in rest))


def _compute_piecewise_derivative(
    derivative: Scalar, kinks: list[Kink], backend: MathBackend, x: Array, *parameters: Numeric
) -> Any:
    """Returns the derivative on each interval between kinks, with one-sided limits at the ends."""
    interior = derivative(x, *parameters)
    if not kinks:
        return interior
    pieces = [interior] * (len(kinks) + 1)
    for index, kink in enumerate(kinks):
        # A few ULP away, so that rounding inside the formula cannot reach the kink.
        step = 8 * float(jnp.finfo(backend.dtype).eps) * max(abs(kink.position), 1)
        for piece, offset_x in ((index, kink.position - step), (index + 1, kink.position + step)):
            limit = derivative(jnp.full_like(x, offset_x, shape=()), *parameters)
            pieces[piece] = jnp.where(x == kink.position, limit, pieces[piece])
    return pieces


def _parse_kinks(kinks: Kinks) -> list[Kink]:
    is_valid = isinstance(kinks, Mapping) and all(
        isinstance(at, numbers.Real) and math.isfinite(at) and gradient is not None
        for at, gradient in kinks.items()
    )
    if not is_valid:
        raise TypeError(
            f"define: kinks must map finite positions to gradients, got kinks={kinks!r:.60}. "
            'Write {0.0: 0.3}, or {0.0: "left"}.'
        )
    return [Kink(float(at), checks.check_kink_grad("define", kinks[at])) for at in sorted(kinks)]


def _list_arguments(formula: Scalar) -> list[inspect.Parameter]:
    """Returns the formula's named arguments, of which the first is x."""
    named = [
        argument
        for argument in inspect.signature(formula).parameters.values()
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        and argument.name != "kink_grad"
    ]
    if not named:
        raise TypeError(
            f"define: the formula must name its input, got {formula!r:.60}. "
            "Wrap it, as in lambda x: formula(x)."
        )
    return named


@overload
def define(
    formula: Scalar,
    *,
    derivative: Scalar | None = None,
    kinks: Kinks | None = None,
    name: str | None = None,
) -> Defined: ...
@overload
def define(
    *, derivative: Scalar | None = None, kinks: Kinks | None = None, name: str | None = None
) -> Callable[[Scalar], Defined]: ...
def define(
    formula: Scalar | None = None,
    *,
    derivative: Scalar | None = None,
    kinks: Kinks | None = None,
    name: str | None = None,
) -> Defined | Callable[[Scalar], Defined]:
    """Makes an activation from a scalar formula. It also works as a decorator.

    Input narrower than float32 is computed in float32 and rounded once, and the backward
    pass stores only x.

    Args:
        formula: `formula(x, ...)` on scalars. Further arguments that are floats, arrays or
            pytrees of them are differentiable parameters. An array broadcasts against x, unless
            the formula reduces it to a scalar, as a polynomial does with its coefficients.
            Ints, bools, strings, functions, None and tuples that hold no array are static.
        derivative: The derivative with respect to x, as a function with the formula's arguments.
            It may be a surrogate gradient. By default JAX differentiates the formula.
        kinks: The gradient at each given x: a number, "left", "right" or "mean". The
            activation then takes `kink_grad`, which overrides them all.
        name: The name in errors and diagnostics. By default the formula's own.

    Returns:
        A function with the formula's signature.

    Examples:
        >>> @jact.define(kinks={0.0: 0.3})
        ... def penalised_tanh(x, leak=0.25):
        ...     return jnp.where(x > 0, 1.0, leak) * jnp.tanh(x)
        >>> print(jax.vmap(jax.grad(penalised_tanh))(jnp.array([-1.0, 0.0, 1.0])))
        [0.105 0.3   0.42 ]
    """
    if formula is None:
        return lambda formula: define(formula, derivative=derivative, kinks=kinks, name=name)
    for argument, function in (
        ("formula", formula),
        ("derivative", formula if derivative is None else derivative),
    ):
        if not callable(function):
            raise TypeError(
                f"define: {argument} must be a function, got {function!r:.60}. "
                "Write it as lambda x: ..."
            )
    return Defined(formula, derivative, kinks, name)
