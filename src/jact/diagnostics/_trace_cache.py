"""Running `fn(params, batch)` on batches of any shape, without changing its arguments."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jaxpr.ir import is_float, shape
from .._jaxpr.tracing import TracedFunction
from .._jaxpr.trees import Flattened, get_nnx, is_array, is_nnx
from ._analysis import ModelAnalysis, Options, join_operands, trace_mask
from ._compilation import compile_function
from ._gradients import find_differentiable_sites, find_irreversible_primitive
from ._named_axes import call_with_axes, trace_with_axes
from ._stats import Stats

# The statistics, each unit's sum of |gradient| by site, and the new values of mutable operands.
type Measurement = tuple[Stats, dict[str, Array], dict[int, Array]]


def read_reference(x: Any) -> Any:
    """Returns the current value of a `jax.Ref`, and anything else unchanged."""
    return x[...] if isinstance(x, jax.Ref) else x


def read_nnx_references[Tree](tree: Tree) -> Tree:
    """Returns `tree` with arrays in its NNX variables, if any of them holds a reference."""
    if not any(isinstance(x, jax.Ref) for x in Flattened(tree).arrays):
        return tree
    leaves, structure = jax.tree.flatten(tree, is_leaf=is_nnx)
    nodes = {index: leaf for index, leaf in enumerate(leaves) if is_nnx(leaf)}
    converted = get_nnx().with_vars(nodes, ref=False, allow_duplicates=True)
    return structure.unflatten([converted.get(index, x) for index, x in enumerate(leaves)])


class TracedModel:
    """`fn(params, batch)`, traced as a pure function of its operands.

    The caller passes the value of each reference, and `fn` gets a new reference to that value.

    Attributes:
        analysis: Its sites.
        unmeasured: The reason that a loss gives no gradients, if it gives none.
    """

    def __init__(self, options: Options, params: Any, batch: Any) -> None:
        mutated_indices: list[int] = []

        def call(params: Any, batch: Any) -> tuple[Any, list[Any]]:
            before = Flattened((params, batch)).get_arrays_by_path()
            result = options.fn(params, batch)
            after = Flattened((params, batch)).get_arrays_by_path()
            mutated = {
                index: after[path]
                for index, (path, x) in enumerate(before.items())
                if after.get(path, x) is not x and jax.typeof(after[path]) == jax.typeof(x)
            }
            mutated_indices[:] = mutated
            return result, list(mutated.values())

        def trace() -> tuple[TracedFunction, Any]:
            traced = TracedFunction(call, read_nnx_references((params, batch)), {}, options.caller)
            return traced, trace_mask(options, traced)

        (traced, self._mask), self._axis_names = trace_with_axes(trace)
        self._main, outvars = traced.main, traced.main.jaxpr.outvars
        self.analysis = ModelAnalysis(options, traced, self._mask, traced.in_first_argument)
        self.unmeasured: tuple[str, ...] = ()

        # Each marker is a new object, so its identity tells which output a leaf stands for.
        markers = [jax.ShapeDtypeStruct((), bool) for _ in outvars]
        output_indices = {id(marker): index for index, marker in enumerate(markers)}
        result, mutated = traced.unflatten_result(markers)
        self._state_outputs = {
            len(self._main.constants) + index: output_indices[id(marker)]
            for index, marker in zip(mutated_indices, mutated, strict=True)
        }
        first = result[0] if isinstance(result, tuple | list) and result else result
        is_first_output = output_indices.get(id(first)) == 0
        self._has_loss = is_first_output and not shape(outvars[0]) and is_float(outvars[0])
        inputs = self.get_operands(traced.arrays)
        self._reference_indices = [k for k, x in enumerate(inputs) if isinstance(x, jax.Ref)]
        self._measurement: Callable[[Sequence[Any]], Measurement] | None = None

    def get_operands(self, arrays: Sequence[Any]) -> list[Any]:
        return join_operands(self._main, self._mask, arrays)

    def compile[Output](
        self, function: Callable[[list[Any]], Output], values: Sequence[Any]
    ) -> Callable[[Sequence[Any]], Output]:
        """Compiles a function of the operands into a function of their values."""
        return compile_function(
            lambda values: call_with_axes(
                lambda: function(self._make_references(values)), self._axis_names
            ),
            values,
        )

    def measure(self, values: Sequence[Any]) -> Measurement:
        self._measurement = self._measurement or self._compile_measurement(values)
        return self._measurement(values)

    def _compile_measurement(self, values: Sequence[Any]) -> Callable[[Sequence[Any]], Measurement]:
        names = find_differentiable_sites(self.analysis) if self._has_loss else []
        if names and (primitive := find_irreversible_primitive(self.analysis)):
            names, self.unmeasured = [], (f"gradients, because {primitive} has no reverse mode",)
        try:
            return self.compile(lambda operands: self._measure(operands, names), values)
        except NotImplementedError as error:
            if not names:
                raise
            self.unmeasured = (f"gradients, because a derivative rule is missing: {error}",)
            return self.compile(lambda operands: self._measure(operands, []), values)

    def _make_references(self, values: Sequence[Any]) -> list[Any]:
        return [jax.new_ref(x) if k in self._reference_indices else x for k, x in enumerate(values)]

    def _measure(self, operands: Sequence[Any], probed_names: Sequence[str]) -> Measurement:
        def run(probes: dict[str, Array]) -> tuple[Any, tuple[Stats, dict[int, Array]]]:
            # Under differentiation, a reference must be created by the differentiated function.
            copies = self._make_references(list(map(read_reference, operands)))
            results, stats = self.analysis.count(copies, probes)
            state = {k: results[index] for k, index in self._state_outputs.items()}
            state |= {k: copies[k][...] for k in self._reference_indices}
            return results[0] if probes else None, (stats, state)

        if not probed_names:
            stats, state = run({})[1]
            return stats, {}, state
        shapes = jax.eval_shape(lambda: run({})[1][0])
        probes = {name: jnp.zeros(shapes[name].samples.shape, np.float32) for name in probed_names}
        gradients, (stats, state) = jax.grad(run, has_aux=True)(probes)
        return stats, gradients, state


class TraceCache:
    """The traces of one call of `diagnose`: one for each type of batch."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._models: dict[Hashable, TracedModel] = {}

    def prepare(self, params: Any, batch: Any) -> tuple[TracedModel, list[Any]]:
        """Returns the trace for these arguments, and its operands, which may be references."""
        # Strings and flags are static. Numbers are traced, or each value would compile anew.
        batch = jax.tree.map(
            lambda x: jnp.asarray(x) if type(x) in (int, float, complex) else x, batch
        )
        arrays = Flattened((params, batch)).arrays
        leaves, structure = jax.tree.flatten(batch)
        key = structure, *(x for x in leaves if not is_array(x)), *map(jax.typeof, arrays)
        if key not in self._models:
            self._models[key] = TracedModel(self._options, params, batch)
        return self._models[key], self._models[key].get_operands(arrays)
