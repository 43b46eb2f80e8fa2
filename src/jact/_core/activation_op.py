"""Validates the arguments of an elementwise or gated function, and applies its formulas."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from .. import _modes
from .._numerics import dtypes
from .._numerics.native import NativeBackend
from .._numerics.piecewise import make_nan_factor
from .._wrappers import CALL_PREFIX, NamedJit
from . import checks, rule
from .checks import KinkGrad
from .domains import Domain, register_domains
from .fallback import Fallback
from .formula import Formula
from .operands import Operands, prepare_operands

# Arguments that choose a code path, as opposed to parameters of a formula.
_OPTIONS = ("activation", "approximate", "kink_grad")


@functools.cache
def _is_concrete_array_type(cls: type) -> bool:
    return issubclass(cls, Array) and not issubclass(cls, Tracer)


class ActivationOp:
    """Evaluates one formula, or the product of two, when called as `op(*inputs, *parameters)`.

    Args:
        function: The public function. Its signature gives the defaults and the names in errors.
        formulas: One formula for each input.
        domains: The constraints on the parameters.
        inputs: The names of the inputs. Defaults to the first arguments of `function`.
        parameters: The names of the parameters. Defaults to the other arguments of `function`.
        preserves_integers: If True, an integer input gives an integer result when the
            parameters have their defaults.
        fallback: Replaces the formulas under `portable` and for complex input.
        call_name: The name of the `jit` equation in a jaxpr. Defaults to that of `function`.
    """

    _prefix = CALL_PREFIX

    def __init__(
        self,
        function: Callable[..., Array],
        *formulas: Formula,
        domains: Sequence[Domain] = (),
        inputs: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
        preserves_integers: bool = False,
        fallback: Fallback | None = None,
        call_name: str | None = None,
    ) -> None:
        self.function, self.name, self.formulas = function, function.__name__, formulas
        signature = inspect.signature(function).parameters
        names = [name for name in signature if name not in _OPTIONS]
        self.input_names = names[: len(formulas)] if inputs is None else inputs
        self.parameter_names = names[len(self.input_names) :] if parameters is None else parameters
        # A leaf of a pytree that `define` takes is not in the signature, and has no default.
        self.defaults: tuple[Any, ...] = tuple(
            signature[name].default if name in signature else None for name in self.parameter_names
        )
        # Only Python numbers can become constants of the kernel.
        self.has_defaults = all(isinstance(value, int | float) for value in self.defaults)
        self._domains = domains
        if domains:
            register_domains(function, self.parameter_names, domains)
        self._preserves_integers = preserves_integers
        self._fallback = fallback
        self._call_name = call_name or self.name
        self._get_jit = functools.cache(self._make_jit)
        self._default_jitted = self._get_jit(None).jitted

    def __call__(self, x: Any, *rest: Any, kink_grad: KinkGrad = None) -> Array:
        # Fast path: Python overhead dominates an eager call on a small array.
        if _is_concrete_array_type(type(x)) and kink_grad is None and not _modes.is_portable():
            if not (rest or self.defaults) or self._are_defaults(rest):
                return self._default_jitted(x)
            if set(map(type, rest)) == {float} and len(self.input_names) == 1:
                for domain in self._domains:
                    domain.check(self.name, dict(zip(self.parameter_names, rest, strict=True)))
                return self._default_jitted(x, *rest)
        names = (*self.input_names, *self.parameter_names)
        arguments = {
            name: checks.check_array_like(self.name, name, value)
            for name, value in zip(names, (x, *rest), strict=True)
        }
        values, input_count = list(arguments.values()), len(self.input_names)
        if self._are_defaults(values[input_count:]):
            # Omitted defaults are bound as constants, which XLA can fold.
            values = values[:input_count]
        else:
            for domain in self._domains:
                domain.check(self.name, arguments)
        if _modes.is_portable() and kink_grad is None and (fallback := self._fallback):
            named = zip(self.parameter_names, values[input_count:], self.defaults, strict=False)
            overrides = {name: value for name, value, default in named if value is not default}
            if set(overrides) <= set(fallback.parameters):
                return self._apply_fallback(fallback, values[:input_count], overrides)
        return self._get_jit(checks.check_kink_grad(self.name, kink_grad))(*values)

    def _are_defaults(self, values: Sequence[Any]) -> bool:
        if len(values) == 1 == len(self.defaults):  # The common case, without an iterator's cost.
            return self.has_defaults and values[0] is self.defaults[0]
        has_same_length = self.has_defaults and len(values) == len(self.defaults)
        return has_same_length and all(map(operator.is_, values, self.defaults))

    def _make_jit(self, kink_grad: KinkGrad) -> NamedJit:
        return NamedJit(
            self._call_name, functools.partial(self._apply, kink_grad), prefix=self._prefix
        )

    def _apply(self, kink_grad: KinkGrad, *arguments: Array) -> Array:
        x, input_count = arguments[0], len(self.input_names)
        inputs = dict(zip(self.input_names, arguments[:input_count], strict=True))
        parameters = dict(zip(self.parameter_names, arguments[input_count:], strict=False))
        if self._fallback and self._fallback.accepts_complex and jnp.iscomplexobj(x):
            real = prepare_operands(self.name, {self.input_names[0]: x.real}, parameters).parameters
            named = zip(parameters, real, strict=True)
            return self._fallback.function(x, **{name: p.astype(x.dtype) for name, p in named})
        if self._preserves_integers and not parameters and jnp.issubdtype(x.dtype, jnp.integer):
            return self.formulas[0].value(NativeBackend("single"), x, *self.defaults)
        operands = prepare_operands(self.name, inputs, parameters)
        formulas = [
            # A parameter may not be representable in x's dtype, so it requires an upcast.
            replace(f, selects_only=False) if parameters else f.bind(*self.defaults)
            for f in self._get_formulas(operands)
        ]
        if kink_grad is not None:
            formulas = [
                f.with_kink_grad(kink_grad) if f.kinks(*operands.parameters) else f
                for f in formulas
            ]
        arrays = [*operands.inputs, *operands.parameters]
        if parameters and self._domains:
            arrays = self._invalidate_outside_domains(arrays)
        return operands.cast_result(rule.apply_formulas(formulas, *arrays))

    def _invalidate_outside_domains(self, arrays: list[Array]) -> list[Array]:
        """Multiplies `arrays` by NaN where a parameter is invalid, so gradients are NaN too."""
        named = dict(zip((*self.input_names, *self.parameter_names), arrays, strict=True))
        validity = (d.contains(*(named[name] for name in d.arguments)) for d in self._domains)
        factor = make_nan_factor(
            functools.reduce(operator.and_, validity), dtypes.get_compute_dtype(arrays[0].dtype)
        )
        return [
            x if dtypes.is_key(x) else dtypes.convert(dtypes.upcast(x) * factor, x.dtype)
            for x in arrays
        ]

    def _apply_fallback(self, fallback: Fallback, inputs: Sequence[Any], parameters: dict) -> Array:
        """Evaluates `fallback`, and converts dtypes only where jact's promotion rules require."""
        arrays = [x if isinstance(x, Array | Tracer) else jnp.asarray(x) for x in inputs]
        if any(jnp.issubdtype(x.dtype, jnp.complexfloating) for x in arrays) or (
            self._preserves_integers and jnp.issubdtype(arrays[0].dtype, jnp.integer)
        ):
            return fallback.function(*arrays, **parameters)
        dtype = dtypes.get_result_dtype(arrays)
        y = fallback.function(
            *(x if x.dtype == dtype else x.astype(dtype) for x in arrays), **parameters
        )
        return y if y.dtype == dtype else y.astype(dtype)

    def _get_formulas(self, operands: Operands) -> Sequence[Formula]:
        return self.formulas
