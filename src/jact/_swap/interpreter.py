"""Evaluating a jaxpr with substitutes instead of its activation calls."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import jaxpr_as_fun

from .._jaxpr.calls import ActivationCall
from .._jaxpr.interpreter import JaxprInterpreter, Result
from .._jaxpr.ir import Equation, enable_x64_for, iter_equations
from .._jaxpr.retrace_cache import RetraceCache, compute_exact_key
from .._wrappers import ROW_STATISTICS
from .recomputation import Recomputation
from .substitutes import Substitute

# JAX compiles these when they are bound eagerly.
_COMPILED_PRIMITIVES = ("jit", "scan", "while", "cond")
# To recompute a row's maximum and sum, XLA would materialise the recomputed logits.
_POLICY = jax.checkpoint_policies.save_only_these_names(ROW_STATISTICS)


@dataclass(frozen=True, kw_only=True)
class SwapInterpreter(JaxprInterpreter[Substitute | None]):
    """Runs each call's substitute, and each `Recomputation` in a checkpoint.

    Attributes:
        replacement_keys: While control flow is retraced, receives the key of each replacement's
            trace. Every call traces the replacements again, so no cached jaxpr can be stale.
    """

    replacement_keys: list[Hashable] | None = None

    def visit(self, equation: Any, operands: list[Any]) -> Result:
        if substitute := self.targets[equation]:
            return self._run_substitute(substitute, equation, operands)
        return self._run_recomputation(equation, operands)

    def _run_recomputation(self, recomputation: Recomputation, operands: list[Any]) -> Result:
        body = recomputation.body
        run = jax.checkpoint(
            lambda *xs: self.run(body, xs), prevent_cse=recomputation.prevent_cse, policy=_POLICY
        )
        with enable_x64_for(body.invars):
            return run(*operands)

    def _run_substitute(
        self, substitute: Substitute, equation: ActivationCall, operands: list[Any]
    ) -> Result:
        expected = equation.outvars[0].aval

        def run(*operands: Any) -> Array:
            x, *others = equation.align_operands(operands)
            if jnp.result_type(x) != expected.dtype:
                x = lax.convert_element_type(x, expected.dtype)
            y = substitute.run(x, *others)
            if not isinstance(y, Array | np.ndarray | np.generic | int | float):
                raise TypeError(
                    f"swap: the replacement {substitute.new} must return an array, got {y!r:.60}."
                )
            if jnp.shape(y) != expected.shape:
                raise ValueError(
                    f"swap: {substitute.new} gave shape {jnp.shape(y)} instead of "
                    f"{substitute.old}, whose result has shape {expected.shape}."
                )
            return _cast_to_type(y, expected)

        with equation.last.restore_context(), enable_x64_for(equation.invars):
            if self.replacement_keys is None or not substitute.is_replacement:
                return [run(*operands)], {}
            # Literal operands stay concrete, as they are outside control flow.
            tracers = {k: x for k, x in enumerate(operands) if isinstance(x, Tracer)}
            trace = jax.make_jaxpr(lambda xs: run(*(xs.get(k, x) for k, x in enumerate(operands))))
            jaxpr = trace(tracers)
            self.replacement_keys.append(compute_exact_key(jaxpr))
            return jaxpr_as_fun(jaxpr)(*tracers.values()), {}

    def enter(self, equation: Equation, operands: list[Any]) -> Result:
        if equation.primitive_name not in _COMPILED_PRIMITIVES:
            return super().enter(equation, operands)
        cache = RetraceCache(equation)
        selection = tuple(map(self._get_selection_key, iter_equations([equation])))
        if (jaxpr := cache.get((selection, ()))) is None:
            keys: list[Hashable] = []
            enter = functools.partial(JaxprInterpreter.enter, replace(self, replacement_keys=keys))
            trace = jax.make_jaxpr(lambda *xs: enter(equation, list(xs))[0])
            jaxpr = trace(*(v.aval for v in equation.invars))
            jaxpr = cache.intern((selection, tuple(keys)), jaxpr)
            if self.replacement_keys is not None:
                self.replacement_keys.extend(keys)
        return jaxpr_as_fun(jaxpr)(*operands), {}

    def _get_selection_key(self, equation: Any) -> Hashable:
        """Returns what the plan does at `equation`, apart from which replacement it calls."""
        if isinstance(equation, Recomputation):
            return equation.is_in_scan, tuple(inner.outvars[0] for inner in equation.body.equations)
        substitute = self.targets.get(equation)
        return substitute and (substitute.old, substitute.is_replacement)


def _cast_to_type(y: Array, expected: Any) -> Array:
    """Returns y with the dtype, the weak type, the sharding and the varying axes of `expected`."""
    actual = jax.typeof(y)
    if (actual.dtype, actual.weak_type) != (expected.dtype, expected.weak_type):
        y = lax.convert_element_type_p.bind(
            y, new_dtype=expected.dtype, weak_type=expected.weak_type, sharding=None
        )
    if missing := expected.manual_axis_type.varying - actual.manual_axis_type.varying:
        y = lax.pcast(y, tuple(missing), to="varying")
    if expected.sharding.mesh.explicit_axes and actual.sharding.spec != expected.sharding.spec:
        y = jax.sharding.reshard(y, expected.sharding)
    return y
