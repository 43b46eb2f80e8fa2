"""Evaluating a jaxpr with another computation at chosen equations, at any depth."""

import abc
import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax

from . import control_flow
from .calls import ActivationCall
from .ir import Atom, Equation, JaxprView, eval_jaxpr, iter_equations

# The extra results of `visit`, by name. Control flow returns them, and a `while` sums them.
type AuxOutputs = dict[str, Any]
type Result = tuple[list[Any], AuxOutputs]


@dataclass(frozen=True, kw_only=True)
class JaxprInterpreter[Target](abc.ABC):
    """Evaluates jaxprs. An equation that contains no target is bound exactly as it was traced.

    Attributes:
        targets: The equations that `visit` evaluates, each with the data that it needs.
        variables: The values so far, in this jaxpr and in the enclosing ones.
    """

    targets: Mapping[Any, Target]
    variables: ChainMap = field(default_factory=ChainMap)

    @abc.abstractmethod
    def visit(self, equation: Any, operands: list[Any]) -> Result:
        """Evaluates a target."""

    def get_extra_operands(self, equation: Equation) -> tuple[Any, Any]:
        """Returns more operands for a `scan` or a `shard_map`, and their partition specs."""
        return (), ()

    def make_subinterpreter(self, equation: Equation, extra: Any) -> Self:
        """Returns the interpreter of a subjaxpr, given its slice of the extra operands."""
        return self

    def join_iterations(self, equation: Equation, stacked: AuxOutputs) -> AuxOutputs:
        return stacked

    def join_devices(self, equation: Equation, local: AuxOutputs) -> AuxOutputs:
        return local

    def get_aux_specs(self, equation: Equation) -> AuxOutputs:
        return {}

    def run(self, jaxpr: JaxprView, operands: Sequence[Any]) -> Result:
        inner, aux_outputs = replace(self, variables=self.variables.new_child()), {}

        def update_captures(atoms: Sequence[Atom], values: Sequence[Any]) -> None:
            for atom, value in zip(atoms, values, strict=True):
                for reference in jaxpr.captures.get(atom, ()):
                    reference.set(value)

        def apply(equation: Equation | ActivationCall, operands: list[Any]) -> list[Any]:
            results, aux = inner._eval_equation(equation, operands)
            update_captures(equation.outvars, results)
            aux_outputs.update(aux)
            return results

        update_captures(jaxpr.invars, operands)
        with control_flow.disable_scan3():
            return eval_jaxpr(jaxpr, operands, apply, env=inner.variables.maps[0]), aux_outputs

    def list_targets_in(self, equation: Equation) -> list[Any]:
        return [inner for inner in iter_equations([equation]) if inner in self.targets]

    def _eval_equation(self, equation: Equation | ActivationCall, operands: list[Any]) -> Result:
        if equation in self.targets:
            return self.visit(equation, operands)
        if isinstance(equation, ActivationCall) or not self.list_targets_in(equation):
            return equation.bind(operands), {}
        if equation.primitive_name == "custom_rule":
            # The rule must still define the gradient, so the auxiliary outputs come from a copy.
            copy = self.make_subinterpreter(equation, ()).run(
                equation.subjaxprs[0], lax.stop_gradient(operands)
            )
            return equation.bind(operands), copy[1]
        with equation.restore_context():
            return self.enter(equation, operands)

    def enter(self, equation: Equation, operands: list[Any]) -> Result:
        """Evaluates a control-flow equation whose subjaxprs contain targets."""
        return getattr(self, f"_eval_{equation.primitive_name}")(equation, operands)

    def _eval_call(self, equation: Equation, operands: list[Any]) -> Result:
        return self.run(equation.subjaxprs[0], operands)

    def _eval_checkpoint(self, equation: Equation, operands: list[Any]) -> Result:
        options = control_flow.get_checkpoint_options(equation)
        return jax.checkpoint(lambda *xs: self.run(equation.subjaxprs[0], xs), **options)(*operands)

    def _eval_jit(self, equation: Equation, operands: list[Any]) -> Result:
        (body,) = equation.subjaxprs
        jaxpr, output_types = _trace_like(body, functools.partial(self.run, body))
        outputs = control_flow.bind_jit(equation, jaxpr, operands)
        return jax.tree.structure(output_types).unflatten(outputs)

    def _eval_cond(self, equation: Equation, operands: list[Any]) -> Result:
        def run_branch(jaxpr: JaxprView, operands: Sequence[Any]) -> Result:
            results, aux = self.run(jaxpr, operands)
            return results, _make_zeros(aux_types) | jax.tree.map(control_flow.cast_to_varying, aux)

        def trace_branches() -> list[tuple[Any, Result]]:
            return [_trace_like(b, functools.partial(run_branch, b)) for b in equation.subjaxprs]

        aux_types: AuxOutputs = {}
        traces = trace_branches()
        # Every branch must return the auxiliary outputs of all branches.
        aux_types = {name: type_ for _, (_, aux) in traces for name, type_ in aux.items()}
        branches, output_types = zip(*(trace_branches() if aux_types else traces), strict=True)
        outputs = control_flow.bind_cond(equation, branches, operands)
        return jax.tree.structure(output_types[0]).unflatten(outputs)

    def _eval_scan(self, equation: Equation, operands: list[Any]) -> Result:
        constants, carry, xs = control_flow.split_loop_operands(equation, operands)

        def run_body(carry: list[Any], row: Any) -> tuple[list[Any], Result]:
            xs, extra = row
            interpreter = self.make_subinterpreter(equation, extra)
            results, aux = interpreter.run(equation.subjaxprs[0], [*constants, *carry, *xs])
            return results[: len(carry)], (results[len(carry) :], aux)

        rows = xs, self.get_extra_operands(equation)[0]
        carry, (ys, aux) = lax.scan(
            run_body, carry, rows, **control_flow.get_scan_options(equation)
        )
        return [*carry, *ys], self.join_iterations(equation, aux)

    def _eval_while(self, equation: Equation, operands: list[Any]) -> Result:
        condition_constants, constants, carry = control_flow.split_loop_operands(equation, operands)
        condition, body = equation.subjaxprs

        def run_body(state: Result) -> Result:
            carry, aux = self.run(body, [*constants, *state[0]])
            return carry, {name: state[1][name] + new for name, new in aux.items()}

        def run_condition(state: Result) -> Any:
            return self.run(condition, [*condition_constants, *state[0]])[0][0]

        aux_types = jax.eval_shape(lambda: self.run(body, [*constants, *carry])[1])
        return lax.while_loop(run_condition, run_body, (carry, _make_zeros(aux_types)))

    def _eval_shard_map(self, equation: Equation, operands: list[Any]) -> Result:
        def run_body(operands: tuple, extra: Any) -> tuple[tuple, AuxOutputs]:
            results, aux = self.make_subinterpreter(equation, extra).run(
                equation.subjaxprs[0], operands
            )
            return tuple(results), self.join_devices(equation, aux)

        in_specs, out_specs = control_flow.get_shard_specs(equation)
        extra, extra_specs = self.get_extra_operands(equation)
        results, aux = jax.shard_map(
            run_body,
            in_specs=(in_specs, extra_specs),
            out_specs=(out_specs, self.get_aux_specs(equation)),
            **control_flow.get_shard_map_options(equation),
        )(tuple(operands), extra)
        return list(results), aux


def _trace_like(jaxpr: JaxprView, run: Callable[[Sequence[Any]], Result]) -> tuple[Any, Result]:
    """Traces `run` on the input types of `jaxpr`. Returns the new jaxpr and its output types."""
    trace = jax.make_jaxpr(lambda *operands: run(operands), return_shape=True)
    return trace(*(v.aval for v in jaxpr.invars))


def _make_zeros(aux_types: AuxOutputs) -> AuxOutputs:
    """Returns the auxiliary outputs of a subjaxpr that has not run."""
    return jax.tree.map(lambda s: control_flow.cast_to_varying(jnp.zeros_like(s)), aux_types)
