"""Running a program unchanged, while summing each site's elements for each unit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from ..._jaxpr import control_flow
from ..._jaxpr.interpreter import AuxOutputs, JaxprInterpreter, Result
from ..._jaxpr.ir import Equation, iter_equations
from .._axis_analysis.site_spec import SiteSpec
from . import elements
from .counts import Counts
from .sums import UnitSums


@dataclass(frozen=True, kw_only=True)
class Counter(JaxprInterpreter[SiteSpec]):
    """Finds the `Counts` of each target, by its name.

    Attributes:
        saturation: The fraction of the maximum derivative under which an element is saturated.
        mask: Which samples count, or None for all.
        probes: Zeros for each unit, by site, whose gradients are the sizes of the sites'.
        iterations: The iteration of each scan that is running.
    """

    saturation: float
    mask: Array | None = None
    probes: Mapping[str, Array] = field(default_factory=dict)
    iterations: Mapping[Equation, Array] = field(default_factory=dict)

    def visit(self, equation: Any, operands: list[Any]) -> Result:
        spec = self.targets[equation]
        units = UnitSums(spec, self._get_mask(spec), self._get_experts(spec))
        x, *others = operands
        if (
            spec.name in self.probes
            and jnp.shape(x) == spec.shape
            and jnp.issubdtype(jnp.result_type(x), jnp.floating)
        ):
            x = _attach_probe(x, units.broadcast_probe(self.probes[spec.name], x))
        results = equation.bind([x, *others])
        # `stop_gradient` first, so that differentiation stores nothing for any of this.
        measured = elements.measure(
            equation, spec, *lax.stop_gradient((operands, results)), self.saturation
        )
        return results, {spec.name: units.count(measured)}

    def _get_mask(self, spec: SiteSpec) -> Array | None:
        if self.mask is None or spec.mask is None:
            return None
        return spec.mask.apply(self.mask, spec.shape, self.iterations)

    def _get_experts(self, spec: SiteSpec) -> Array | None:
        """Returns each sample's expert index. It is out of range after the last group."""
        if spec.choice is None:
            return None
        experts, variable, placement = spec.choice
        choice = jnp.asarray(self.variables[variable])
        if experts.is_sizes:
            rows = jnp.arange(math.prod(placement.sizes))
            choice = (rows[:, None] >= jnp.cumsum(choice)).sum(1)
        elif experts.column is not None:
            choice = choice[..., experts.column]
        return placement.apply(choice, spec.shape, self.iterations)

    def _get_specs_in(self, equation: Equation) -> dict[str, SiteSpec]:
        return {
            self.targets[site].name: self.targets[site] for site in self.list_targets_in(equation)
        }

    def get_extra_operands(self, equation: Equation) -> tuple[Any, Any]:
        specs = self._get_specs_in(equation)
        if equation.primitive_name == "scan":
            own = {
                n: p for n, p in self.probes.items() if n in specs and equation in specs[n].layers
            }
            return (
                own,
                None if self.mask is None else jnp.arange(control_flow.get_scan_length(equation)),
            ), None
        probes, partition_specs = (
            {n: p for n, p in self.probes.items() if n in specs},
            self.get_aux_specs(equation),
        )
        return (probes, self.mask), (
            {name: partition_specs[name] for name in probes},
            PartitionSpec(),
        )

    def make_subinterpreter(self, equation: Equation, extra: Any) -> Self:
        if equation.primitive_name == "custom_rule":
            return replace(self, probes={})
        if equation.primitive_name == "scan":
            return replace(
                self,
                probes={**self.probes, **extra[0]},
                iterations={**self.iterations, equation: extra[1]},
            )
        return replace(self, probes=extra[0], mask=extra[1])

    def join_iterations(self, equation: Equation, stacked: AuxOutputs) -> AuxOutputs:
        def join(counts: Counts, spec: SiteSpec) -> Counts:
            if equation in spec.layers:
                return replace(counts, layer_axes=(-counts.samples.ndim, *counts.layer_axes))
            return counts.reduce(lambda x: x.sum(0), lambda x: x.max(0, initial=-np.inf))

        return {
            name: join(stacked[name], spec) for name, spec in self._get_specs_in(equation).items()
        }

    def join_devices(self, equation: Equation, local: AuxOutputs) -> AuxOutputs:
        def join(counts: Counts, spec: SiteSpec) -> Counts:
            shared = {
                a: n
                for a, n in control_flow.get_manual_axes(equation).items()
                if a not in spec.units_vary
            }
            copies = math.prod(n for a, n in shared.items() if a not in spec.input_varies)
            if not shared:
                return jax.tree.map(control_flow.cast_to_varying, counts)
            return counts.reduce(
                lambda x: lax.psum(control_flow.cast_to_varying(x), tuple(shared)) / copies,
                lambda x: lax.pmax(control_flow.cast_to_varying(x), tuple(shared)),
            )

        return {
            name: join(local[name], spec) for name, spec in self._get_specs_in(equation).items()
        }

    def get_aux_specs(self, equation: Equation) -> AuxOutputs:
        scans = set(iter_equations([equation]))

        def get_partition_spec(spec: SiteSpec) -> PartitionSpec:
            rows = [None for scan in spec.layers if scan in scans]
            return PartitionSpec(
                *rows,
                tuple(a for a in control_flow.get_manual_axes(equation) if a in spec.units_vary)
                or None,
            )

        return {
            name: get_partition_spec(spec) for name, spec in self._get_specs_in(equation).items()
        }


@jax.custom_vjp
def _attach_probe(x: Array, probe: Array) -> Array:
    """Returns x unchanged, such that the gradient of the probe is |gradient of x|."""
    return x


_attach_probe.defvjp(lambda x, _: (x, None), lambda _, g: (g, abs(g).astype(np.float32)))
