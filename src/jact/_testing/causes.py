"""Names the likely cause of a failure, from the evidence in the function's jaxprs.

Each function returns None where the jaxprs support no cause.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from .._wrappers import CALL_PREFIX, USER_PREFIX
from .evaluation import Evaluator
from .samples import Samples, to_float64

# What JAX raises for a function that it cannot differentiate in some mode.
DIFFERENTIATION_ERRORS = (TypeError, ValueError, NotImplementedError)

_CUSTOM_RULES = {
    **dict.fromkeys(("custom_jvp_call", "CustomJVPTraced"), "custom_jvp"),
    **dict.fromkeys(("custom_vjp_call", "CustomVJPTraced"), "custom_vjp"),
}
_PIECEWISE = {"abs": "abs", "max": "maximum", "min": "minimum", "clamp": "clip"}
_PIECEWISE |= {"select_n": "where", "sign": "sign", "reduce_max": "max", "reduce_min": "min"}
_MIXING_PREFIXES = ("reduce", "cum", "arg", "sort", "dot_general", "rev", "conv_", "random_bits")
_INLINED_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call", "remat2", "closed_call")


class Failure:
    """One sample at which a check failed."""

    def __init__(self, evaluator: Evaluator, sample: Samples) -> None:
        self._evaluator, self.sample = evaluator, sample
        self._mask = None if sample.mask is None else sample.mask[0]
        self._index = sample.index[0]
        with jax.enable_x64(sample.dtype == np.float64):
            inputs = evaluator.expand_inputs([x[0] for x in sample.inputs], self._index)
        self._arguments = inputs, evaluator.get_parameters(sample.dtype)

    def explain_value(self) -> str | None:
        """For a value that is not finite, or differs from the float64 result."""
        return self._describe_nonfinite(self._record(self._call))

    def explain_gradient(self) -> str | None:
        """For a gradient that is not finite, or differs from the float64 result."""
        try:
            forward = self._record(self._call_forward)
        except DIFFERENTIATION_ERRORS:
            forward = None
        backward = self._record(self._differentiate(self._call))
        if forward and forward.discards_nonfinite and forward.is_finite and not backward.is_finite:
            return (
                "an unused branch of `where` overflows or is undefined, and the backward pass "
                "multiplies it by 0"
            )
        return self._describe_nonfinite(backward)

    def explain_derivative(self, order: int = 1, *, is_at_tie: bool = False) -> str | None:
        """For a derivative that differs from finite differences, or from the expected one."""
        names = self._list_primitives(self._call)
        causes = [f"a wrong `{rule}` rule" for rule in _translate(names, _CUSTOM_RULES)]
        if order > 1:
            names |= self._list_primitives(self._differentiate(self._call))
        if "stop_gradient" in names:
            causes.append("`stop_gradient` on a term that the result depends on")
        if is_at_tie and (piecewise := _translate(names, _PIECEWISE)):
            causes.append(f"the gradient that {_join_code(piecewise)} has at a tie")
        return ", or ".join(causes) or None

    def explain_formula(self) -> str:
        """For a result that differs from the user's reference."""
        is_piecewise = _translate(self._list_primitives(self._call), _PIECEWISE)
        return (
            f"the formula{', or a cut-off in it,' * bool(is_piecewise)} differs from the reference"
        )

    def explain_mixing(self) -> str | None:
        names = self._list_primitives(self._call, enter_builtin=True)
        mixing = sorted(name for name in names if name.startswith(_MIXING_PREFIXES))
        return f"{_join_code(mixing)} makes an element depend on others" if mixing else None

    def explain_dtype(self) -> str | None:
        """For a result whose dtype, or precision in float64, differs from the input's."""
        dtypes = {
            str(variable.aval.dtype)
            for equation in _iter_equations(self._trace(self._call).jaxpr, enter_builtin=False)
            for variable in equation.outvars
            if _is_float(variable.aval) and not variable.aval.weak_type
        } - {str(self.sample.dtype)}
        if not dtypes:
            return None
        return f"a cast, a constant or a parameter makes it compute in {', '.join(sorted(dtypes))}"

    def _call(self, inputs: Any, parameters: Any) -> Any:
        return self._evaluator.subject.call(inputs, self._mask, parameters)

    def _select(self, outputs: Any) -> Any:
        return jnp.concatenate([y.ravel() for y in jax.tree.leaves(outputs)])[self._index]

    def _differentiate(self, function: Callable) -> Callable:
        argnum = 1 if self._evaluator.parameters else 0
        return jax.grad(lambda *arguments: self._select(function(*arguments)), argnum)

    def _call_forward(self, inputs: Any, parameters: Any) -> Any:
        primals = (inputs, parameters)
        return self._select(jax.jvp(self._call, primals, jax.tree.map(jnp.ones_like, primals))[1])

    def _trace(self, function: Callable) -> Any:
        with jax.enable_x64(self.sample.dtype == np.float64):
            return jax.make_jaxpr(function)(*self._arguments)

    def _list_primitives(self, function: Callable, *, enter_builtin: bool = False) -> set[str]:
        names = set()
        for equation in _iter_equations(self._trace(function).jaxpr, enter_builtin):
            # JAX's upgrade flags replace several primitives with objects.
            high_level = equation.params.get("_prim")
            names.add(type(high_level).__name__ if high_level else equation.primitive.name)
        return names

    def _record(self, function: Callable) -> "_Recording":
        recording, closed = _Recording(), self._trace(function)
        with jax.enable_x64(self.sample.dtype == np.float64):
            results = recording.evaluate(closed, jax.tree.leaves(self._arguments))
        recording.is_finite = all(map(_is_finite, results))
        return recording

    def _describe_nonfinite(self, recording: "_Recording") -> str | None:
        dtype = self.sample.dtype
        if recording.first_nonfinite is not None:
            primitive, event = recording.first_nonfinite
            return f"an intermediate result of `{primitive}` {event} in {dtype}"
        if recording.is_finite and dtype != np.float64:
            return f"an intermediate result loses precision in {dtype}"
        return None


@dataclass
class _Recording:
    """Evaluates a jaxpr one equation at a time, and records where inf and NaN arise.

    Attributes:
        first_nonfinite: The first primitive to create inf or NaN, and a description of that.
        discards_nonfinite: A selection discarded inf or NaN.
        is_finite: Every result of the jaxpr is finite.
    """

    first_nonfinite: tuple[str, str] | None = None
    discards_nonfinite: bool = False
    is_finite: bool = True

    def evaluate(self, jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, operands: list[Any]) -> list[Any]:
        primitive, params = equation.primitive, equation.params
        if primitive.name in _INLINED_CALLS and not _is_builtin_call(equation):
            return self.evaluate(params.get("jaxpr") or params["call_jaxpr"], operands)
        results = primitive.bind(*operands, **primitive.get_bind_params(params))
        results = list(results) if primitive.multiple_results else [results]
        has_finite_operands = all(map(_is_finite, operands))
        if primitive.name == "select_n" and not has_finite_operands:
            self.discards_nonfinite |= all(map(_is_finite, results))
        if self.first_nonfinite is None and (event := _classify(primitive.name, operands, results)):
            self.first_nonfinite = params.get("name") or primitive.name, event
        return results


def _classify(primitive: str, operands: Sequence[Any], results: Sequence[Any]) -> str | None:
    """Describes the inf or NaN that an equation created, if it created one."""
    before, after = (
        np.concatenate([[], *(to_float64(x).ravel() for x in xs if _is_float(jax.typeof(x)))])
        for xs in (operands, results)
    )
    if np.isnan(after).any() and not np.isnan(before).any():
        return "is NaN"
    if np.isinf(after).any() and np.isfinite(before).all():
        is_pole = primitive in ("div", "log", "log1p", "rsqrt") and np.isin(before, (0, -1)).any()
        return "is infinite at a pole" if is_pole else "overflows"
    return None


def _is_float(aval: Any) -> bool:
    return jnp.issubdtype(getattr(aval, "dtype", bool), jnp.floating)


def _is_finite(value: Any) -> bool:
    return not _is_float(jax.typeof(value)) or bool(np.isfinite(to_float64(value)).all())


def _is_builtin_call(equation: Any) -> bool:
    name = equation.params["name"] if equation.primitive.name == "jit" else ""
    return name.startswith(CALL_PREFIX) and not name.startswith(USER_PREFIX)


def _iter_equations(jaxpr: Any, enter_builtin: bool) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        if enter_builtin or not _is_builtin_call(equation):
            for subjaxpr in jaxprs_in_params(equation.params):
                yield from _iter_equations(subjaxpr, enter_builtin)


def _translate(primitives: set[str], names: dict[str, str]) -> list[str]:
    return sorted({names[primitive] for primitive in primitives & names.keys()})


def _join_code(names: Sequence[str]) -> str:
    return " or ".join(f"`{name}`" for name in names)
