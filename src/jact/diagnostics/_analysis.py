"""The analysis of a traced function's sites, which every public diagnostic starts from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._jaxpr.calls import ActivationCall
from .._jaxpr.control_flow import replicate
from .._jaxpr.ir import JaxprView, eval_jaxpr, iter_equations
from .._jaxpr.opaque import DIFFERENTIATED, WHILE_TEST, find_opaque_regions
from .._jaxpr.tracing import JaxprWithConsts, TracedFunction
from .._sites.graph import Graph, GraphValue
from .._sites.outlining import describe_inputs, outline_activations
from .._sites.patterns import check_patterns
from ._axis_analysis import sites
from ._axis_analysis.sites import SiteOptions
from ._counting.counter import Counter
from ._stats import Stats

SATURATION = 0.01


@dataclass(frozen=True)
class Options:
    """The validated options that are common to `watch`, `diagnose` and `reviving`."""

    caller: str
    fn: Callable[..., Any]
    site_options: SiteOptions
    mask: Callable[..., ArrayLike] | None = None
    saturation: float = SATURATION

    def __post_init__(self) -> None:
        caller, (include, exclude, unit_axis, mask_axes) = self.caller, self.site_options
        if not callable(self.fn):
            raise TypeError(f"{caller}: fn must be a function, got {self.fn!r:.60}.")
        if self.mask is not None and not callable(self.mask):
            raise TypeError(
                f"{caller}: mask must be a function of fn's arguments, got "
                f"{type(self.mask).__name__}. Write mask=lambda params, tokens: tokens != 0."
            )
        check_patterns(caller, include, exclude)
        axes = list(unit_axis.values()) if isinstance(unit_axis, Mapping) else [unit_axis or 0]
        if not _is_sequence_of(axes, Integral):
            raise TypeError(
                f"{caller}: unit_axis must be an axis, or a dict of them by site, got "
                f"{unit_axis!r:.60}."
            )
        if mask_axes is not None and not (self.mask and _is_sequence_of(mask_axes, Integral)):
            raise TypeError(
                f"{caller}: mask_axes must be a tuple of axes, with a mask, got {mask_axes!r:.60}."
            )
        check_fraction(caller, "saturation", self.saturation)


def _is_sequence_of(items: Any, kind: type) -> bool:
    return isinstance(items, Sequence) and all(isinstance(item, kind) for item in items)


def check_fraction(caller: str, name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{caller}: {name} must be a number in [0, 1), got {name}={value!r:.60}.")


def trace_mask(options: Options, traced: TracedFunction) -> JaxprWithConsts | None:
    if (function := options.mask) is None:
        return None

    def checked(*args: Any, **kwargs: Any) -> Array:
        mask = jnp.asarray(function(*args, **kwargs))
        if mask.dtype != bool:
            raise TypeError(
                f"{options.caller}: mask must return booleans, got dtype {mask.dtype}. "
                "Compare it (mask != 0)."
            )
        return mask

    return traced.trace(checked)


class ModelAnalysis:
    """The sites of a traced function. It holds none of the function's arrays.

    Its operands are the function's constants, its arrays and then the mask's constants.

    Attributes:
        jaxpr: The computation, with an `ActivationCall` for each activation.
        inputs: What each of the jaxpr's operands is.
        graph: The jaxpr with all calls inlined.
        sites: The sites that are counted.
        unseen: The regions that may hold other sites.
    """

    def __init__(
        self,
        options: Options,
        traced: TracedFunction,
        mask: JaxprWithConsts | None,
        is_parameter: Sequence[bool],
    ) -> None:
        self._saturation, self._mask = options.saturation, mask and mask.jaxpr
        self._constant_count = len(traced.main.constants)
        self.inputs = describe_inputs(traced, is_parameter)
        self.jaxpr = outline_activations(traced.main.jaxpr, self.inputs)
        self.graph = graph = Graph(self.jaxpr, self.inputs)
        nodes, masked = list(graph.nodes), None
        if mask:
            constants = [GraphValue(jnp.shape(x), is_input=True) for x in mask.constants]
            (masked,) = graph.extend(
                mask.jaxpr, [*constants, *graph.inputs[self._constant_count :]]
            )
        self.sites = sites.locate_sites(options.caller, graph, nodes, masked, options.site_options)
        regions = find_opaque_regions(self.jaxpr, closed=(WHILE_TEST,))
        self.unseen = (
            *map(str, regions),
            *_list_unsupported_calls(self.jaxpr),
            *self.sites.unsupported,
        )
        if not self.sites.specs:
            hints = f" It cannot see {'; '.join(self.unseen)}." if self.unseen else ""
            if any(region.description == DIFFERENTIATED for region in regions):
                hints += " Write grad(watch(f)), not watch(grad(f))."
            raise ValueError(
                f"{options.caller}: found no activation in the function.{hints} "
                "Use one from jact or jax.nn, or mark your own with diagnostics.tap."
            )

    def get_main_operands(self, operands: Sequence[Any]) -> Sequence[Any]:
        return operands[: len(self.inputs)]

    def evaluate_mask(self, operands: Sequence[Any]) -> Array | None:
        if self._mask is None:
            return None
        arrays, constants = (
            operands[self._constant_count : len(self.inputs)],
            operands[len(self.inputs) :],
        )
        # Any device may need any of its entries.
        return replicate(jnp.asarray(eval_jaxpr(self._mask, [*constants, *arrays])[0]))

    def count(
        self, operands: Sequence[Any], probes: Mapping[str, Array]
    ) -> tuple[list[Any], Stats]:
        """Returns the jaxpr's results and the statistics."""
        specs = self.sites.specs
        counter = Counter(
            targets=specs,
            saturation=self._saturation,
            mask=self.evaluate_mask(operands),
            probes=probes,
        )
        results, counts = counter.run(self.jaxpr, self.get_main_operands(operands))
        return results, Stats(
            {spec.name: counts[spec.name] for spec in specs.values()}, self.unseen
        )


def join_operands(
    main: JaxprWithConsts, mask: JaxprWithConsts | None, arrays: Sequence[Any]
) -> list[Any]:
    return [*main.constants, *arrays, *(mask.constants if mask else ())]


def _list_unsupported_calls(jaxpr: JaxprView) -> list[str]:
    has_maxout = any(
        isinstance(equation, ActivationCall)
        and equation.function == "maxout"
        and equation.source == "jact"
        for equation in iter_equations(jaxpr.equations)
    )
    return ["maxout, whose units have no single input"] * has_maxout
