"""Tracing a function of any arguments, NNX and Equinox models among them."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import DynamicJaxprTracer

from .._wrappers import CALL_PREFIX, USER_PREFIX
from . import control_flow, trees
from .closures import Reference
from .ir import Atom, Equation, JaxprView, enable_x64_for, is_literal, wrap_jaxpr
from .model_state import LinenWriteGuard, NnxSnapshot
from .trees import Flattened, Path


class JaxprWithConsts(NamedTuple):
    """A jaxpr whose operands are `constants`, and then the arrays of a `TracedFunction`."""

    jaxpr: JaxprView
    constants: Sequence[Any]


def split_bound_method(fn: Callable[..., Any]) -> tuple[Any, Callable[..., Any] | None]:
    """Returns `(model, function)` for a method of an NNX model, and `(fn, None)` otherwise."""
    if inspect.ismethod(fn) and trees.is_nnx(fn.__self__):
        return fn.__self__, fn.__func__
    return fn, None


class TracedFunction:
    """`fn(*args, **kwargs)`, traced in its arrays. Other arguments are static.

    Attributes:
        main: The computation. Its outputs are the result's arrays, then the changed NNX state.
        arrays: The arrays in the arguments, and in `fn` if it is a model.
        paths: The path to each array within its argument.
        in_first_argument: Whether each array is in `args[0]`, or in a model that is `fn` itself.
    """

    # The result, and the NNX arguments that `fn` changed.
    _results: Flattened
    # For each array of `_results`, its index in `arrays` if `fn` left it unchanged.
    _forwarded: list[int | None]

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict, caller: str
    ) -> None:
        owner, method = split_bound_method(fn)
        self._tree = [owner], list(args), kwargs
        linen_guard = LinenWriteGuard(caller)

        self._arguments = Flattened(self._tree)
        self.arrays = self._arguments.arrays

        def call(tree: Any) -> Any:
            (model,), args, kwargs = tree
            with linen_guard.check():
                return method(model, *args, **kwargs) if method else model(*args, **kwargs)

        self.main = self._trace(lambda *arrays: self._run_on_copies(call, arrays))
        self.paths: list[Path] = [path[2:] for path in self._arguments.paths]
        holders = [trees.format_path(path[:2]) for path in self._arguments.paths]
        first = "0.0" if "0.0" in holders else "1.0"
        self.in_first_argument = [holder == first for holder in holders]

    def _run_on_copies(self, call: Callable[[Any], Any], arrays: Sequence[Any]) -> list[Any]:
        """Calls `call` on a copy of the arguments that holds `arrays`, and returns the outputs."""
        with self._open_update_context():
            tree = self._arguments.rebuild(arrays, self, is_inner=True)
            nodes = filter(trees.is_nnx, jax.tree.leaves(tree, is_leaf=trees.is_nnx))
            snapshots = list(map(NnxSnapshot, nodes))
            result = call(tree)
            changed = [snapshot.node for snapshot in snapshots if snapshot.has_changed()]
            self._results = Flattened((result, changed), self)
        outputs = self._results.take_arrays()
        indices = {id(array): index for index, array in enumerate(arrays)}
        self._forwarded = [
            indices.get(id(output)) if path[0].idx == 1 else None
            for path, output in zip(self._results.paths, outputs, strict=True)
        ]
        return [x for x, index in zip(outputs, self._forwarded, strict=True) if index is None]

    @contextlib.contextmanager
    def _open_update_context(self) -> Iterator[None]:
        """Opens the context in which NNX maps copies of the arguments back to the originals."""
        with (
            contextlib.nullcontext()
            if trees.get_nnx() is None
            else trees.get_nnx().update_context(self)
        ):
            # The first split in the context numbers the original objects.
            Flattened(self._tree, self)
            yield

    def trace(self, other: Callable[..., Any]) -> JaxprWithConsts:
        """Traces another function of the same arguments, which returns one array."""

        def run(*arrays: Any) -> list[Any]:
            _, args, kwargs = self._arguments.rebuild(arrays)
            return [other(*args, **kwargs)]

        return self._trace(run)

    def _trace(self, run: Callable[..., list[Any]]) -> JaxprWithConsts:
        # Most activations are recognised by their `jit`.
        with control_flow.disable_scan3(), jax.disable_jit(False):
            jaxpr = wrap_jaxpr(jax.make_jaxpr(run)(*self.arrays))
        invars, constants = [*jaxpr.constants, *jaxpr.invars], list(jaxpr.constants.values())
        jaxpr = replace(jaxpr, invars=invars, constants={})
        return JaxprWithConsts(replace(jaxpr, captures=_find_captures(jaxpr)), constants)

    def unflatten_result(self, outputs: Sequence[Any]) -> Any:
        """Returns what `fn` returns, given the outputs of `main`."""
        return self._results.rebuild(self._add_forwarded(outputs))[0]

    def finish(self, outputs: Sequence[Any]) -> Any:
        """Returns the result, and updates the NNX arguments in place as `nnx.jit` does."""
        outvars = self.main.jaxpr.outvars
        with enable_x64_for(outvars):
            outputs = list(map(_convert_to_array, outputs))
        if not self._results.objects:
            return self.unflatten_result(outputs)
        with self._open_update_context():
            return self._results.rebuild(self._add_forwarded(outputs), self, is_inner=False)[0]

    def _add_forwarded(self, outputs: Sequence[Any]) -> list[Any]:
        remaining = iter(outputs)
        return [next(remaining) if i is None else self.arrays[i] for i in self._forwarded]


def _convert_to_array(output: Any) -> Any:
    """An output that is a literal or an argument can still be a NumPy array."""
    is_final = isinstance(output, jax.Array) or getattr(output, "dtype", None) == jax.dtypes.float0
    return output if is_final else jnp.asarray(output)


def _find_captures(jaxpr: JaxprView) -> dict[Atom, list[Reference]]:
    """Returns the references that custom rules hold to the tracers of `jaxpr`'s variables.

    Those tracers are invalid once the trace has ended. The interpreter replaces each with the
    value of its variable, which is what the rule would have closed over without the trace.
    """
    variables = {*jaxpr.invars, *(v for equation in jaxpr.equations for v in equation.outvars)}
    captures: dict[Atom, list[Reference]] = {}
    for rule in _iter_custom_rules(jaxpr):
        for value, reference in rule.iter_rule_references():
            if not isinstance(value, DynamicJaxprTracer):
                continue
            atom: Atom = value.val
            if is_literal(atom):
                reference.set(atom.val)
            elif atom in variables:
                captures.setdefault(atom, []).append(reference)
    return captures


def _iter_custom_rules(jaxpr: JaxprView) -> Iterator[Equation]:
    """Yields the custom rules at any depth, apart from those inside jact's own functions."""
    for equation in jaxpr.equations:
        if equation.primitive_name == "custom_rule":
            yield equation
        if equation.name.startswith(USER_PREFIX) or not equation.name.startswith(CALL_PREFIX):
            for subjaxpr in equation.subjaxprs:
                yield from _iter_custom_rules(subjaxpr)
