"""Deciding which calls of a traced function are substituted, and checking that none is missed."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from .. import _modes
from .._jaxpr.calls import ActivationCall, DefUseIndex, outline_matches
from .._jaxpr.ir import Equation, JaxprView, iter_equations
from .._jaxpr.matchers.composites import match_formula, match_gated_unit
from .._jaxpr.matchers.formulas import FORMULA_FUNCTIONS, prove_formula
from .._jaxpr.matchers.libraries import is_tapped, match_library_call
from .._jaxpr.matchers.unification import JAX_NN_FILES
from .._jaxpr.opaque import CUSTOM_RULE, DIFFERENTIATED, UnreachedCall, find_unreached_calls
from .._jaxpr.primitives import CONTROL_FLOW
from .._jaxpr.tracing import TracedFunction
from .._sites.lookup import SiteLookup
from .._sites.patterns import Patterns, list_patterns, matches_any, select_sites
from .recomputation import Recomputation, is_narrow_softmax, outline_recomputations
from .substitutes import GATED_UNITS, GATES, Replacements, Substitute, choose_substitute, list_names

# The smooth formulas that become one call of jact: each label, and the form that proves it.
_FUSED_FORMS = {"gelu": "gelu", "mish": "mish", "silu": "swish"}


class SwapOptions(NamedTuple):
    """The keyword arguments of `swap`."""

    include: Patterns = "*"
    exclude: Patterns = ()
    recompute: bool = False

    @property
    def selects_everything(self) -> bool:
        return list_patterns(self.include) == ["*"] and not list_patterns(self.exclude)


class Plan:
    """What `swap` does to one trace of a function.

    Attributes:
        jaxpr: The computation, with an `ActivationCall` for each activation.
        calls: The calls that the interpreter can reach, in execution order.
        substitutes: The substitute of each call that changes.
        recomputations: The checkpoints that are added to `jaxpr`.
        unreached: The selected activations that the interpreter cannot reach.
    """

    def __init__(
        self, traced: TracedFunction, replacements: Replacements, options: SwapOptions
    ) -> None:
        self._traced, self._replacements, self._options = traced, replacements, options
        jaxpr = outline_matches(traced.main.jaxpr, self._match_library_call)
        self.jaxpr = outline_matches(self._outline_formulas(jaxpr), _match_fusable_product)
        self.calls = list(_iter_reachable_calls(self.jaxpr))
        unreached = dict.fromkeys(find_unreached_calls(self.jaxpr, (CUSTOM_RULE,)))
        self._all_unreached = list(filter(self._is_activation, unreached))
        selected, self.unreached = self.calls, self._all_unreached
        if not options.selects_everything:
            names = self._select_site_names()
            selected = [call for call in selected if self.site_names[call] in names]
            self.unreached = [call for call in self.unreached if self.site_names[call] in names]
        self._check_replacement_names(selected)
        substitutes = {call: choose_substitute(call, replacements) for call in selected}
        self.substitutes: dict[ActivationCall, Substitute] = {
            call: substitute for call, substitute in substitutes.items() if substitute
        }
        self.recomputations: list[Recomputation] = []
        if recomputed := selected if options.recompute else self._list_heavier_calls():
            self.jaxpr = outline_recomputations(self.jaxpr, set(recomputed))
            equations = iter_equations(self.jaxpr.equations)
            self.recomputations = [e for e in equations if isinstance(e, Recomputation)]

    def _list_heavier_calls(self) -> list[ActivationCall]:
        """Returns the softmaxes that store more than `jax.nn`'s unless they are recomputed."""
        if _modes.should_inline():  # Pallas and other tools may not support a checkpoint.
            return []
        swapped = (call for call, new in self.substitutes.items() if not new.is_replacement)
        return list(filter(is_narrow_softmax, swapped))

    @functools.cached_property
    def _sites(self) -> SiteLookup:
        """Built on demand, since following the weights costs about as much as matching."""
        return SiteLookup(self._traced)

    @functools.cached_property
    def site_names(self) -> dict[ActivationCall | UnreachedCall, str]:
        """The site name of every call, selected or not."""
        sites, names = self._sites, {}
        for call in self.calls:
            names[call] = sites.assign_name((call.gate or call).last, call.function)
        for call in self._all_unreached:
            # The differentiated copy of a site must be selected whenever that site is.
            get_name = sites.get_name if call.description == DIFFERENTIATED else sites.assign_name
            names[call] = get_name(call.equation, call.function or call.equation.primitive_name)
        return names

    def list_missed_replacements(self) -> list[UnreachedCall]:
        """Returns the selected calls that `replacements` names and that cannot be reached."""
        return [call for call in self.unreached if self._is_replaced(call)]

    def _is_replaced(self, call: UnreachedCall) -> bool:
        return not self._replacements.keys().isdisjoint(_list_unreached_names(call))

    def _match_library_call(self, equation: Equation, index: DefUseIndex) -> ActivationCall | None:
        call = match_library_call(equation, index)
        if call is None or call.source != "user":
            return call
        # A user's rule is never replaced. A tapped function that is not replaced may call `jax.nn`.
        is_entered = is_tapped(equation) and call.function not in self._replacements
        return None if equation.primitive_name != "jit" or is_entered else call

    def _outline_formulas(self, jaxpr: JaxprView) -> JaxprView:
        """Outlines the selected formulas that are replaced, or that become one call of jact."""
        replaced = FORMULA_FUNCTIONS & self._replacements.keys()
        formulas = [
            call
            for call in _iter_reachable_calls(outline_matches(jaxpr, match_formula))
            if call.source == "formula" and (call.function in replaced or self._is_fusable(call))
        ]
        labels = {
            call.last.uid: call
            for call in formulas
            if call.last.uid in self._sites.formula_uids and self._is_selected(call)
        }

        def match(equation: Equation | ActivationCall, index: DefUseIndex) -> ActivationCall | None:
            if isinstance(equation, ActivationCall):
                return None
            # A constant factor can follow the formula, as in `x * relu6(x + 3) / 6`.
            for last in (equation, *map(index.get_producer, equation.invars)):
                if not isinstance(last, Equation) or (label := labels.get(last.uid)) is None:
                    continue
                is_replaced = label.function in replaced
                form = label.function if is_replaced else _FUSED_FORMS[label.function]
                call = prove_formula(equation, index, form)
                if call and last in call.body.equations:
                    proved.add(last.uid)
                    self._sites.add_to_site(equation, last)
                    return call if is_replaced else replace(call, source="jax.nn")
            return None

        proved: set[object] = set()
        jaxpr = outline_matches(jaxpr, match) if labels else jaxpr
        for uid, call in labels.items():
            if uid not in proved and call.function in replaced:
                name = self._sites.get_name(call.last, call.function)
                raise ValueError(
                    f"swap: the formula at site {name} resembles {call.function}, but it is not a "
                    f"known form of that function. To replace it, wrap it in "
                    f"diagnostics.tap(f, {call.function!r}). To keep it, pass exclude={name!r}."
                )
        return jaxpr

    def _is_fusable(self, formula: ActivationCall) -> bool:
        """Returns True if the formula is around a call of `jax.nn`, and none of it is replaced.

        If only that call were swapped, the backward pass would store both its input and its output.
        """
        inner = [e for e in iter_equations(formula.body.equations) if isinstance(e, ActivationCall)]
        return (
            formula.function in _FUSED_FORMS
            and {call.source for call in inner} == {"jax.nn"}
            and self._replacements.keys().isdisjoint(call.function for call in inner)
        )

    def _is_selected(self, call: ActivationCall) -> bool:
        name = self._sites.get_name(call.last, call.function)
        include, exclude, _ = self._options
        return matches_any(name, include) and not matches_any(name, exclude)

    def _is_activation(self, call: UnreachedCall) -> bool:
        """A formula counts only if it is to be replaced, and is not a clamp or a hinge."""
        if call.source != "formula":
            return True
        return self._is_replaced(call) and not self._sites.is_arithmetic(call.equation)

    def _select_site_names(self) -> set[str]:
        names = list(dict.fromkeys([*self.site_names.values(), *self._sites.site_names]))
        include, exclude, _ = self._options
        for argument, patterns in (("include", include), ("exclude", exclude)):
            for pattern in list_patterns(patterns):
                if not any(matches_any(name, pattern) for name in names):
                    raise ValueError(
                        f"swap: {argument} has the pattern {pattern!r}, which matches no site. "
                        f"The sites are: {', '.join(names) or 'none'}."
                    )
        return set(select_sites("swap", names, include, exclude))

    def _check_replacement_names(self, selected: Sequence[ActivationCall]) -> None:
        names = dict.fromkeys(name for call in selected for name in list_names(call))
        names |= dict.fromkeys(n for call in self.unreached for n in _list_unreached_names(call))
        if missing := [name for name in self._replacements if name not in names]:
            scope = "" if self._options.selects_everything else " at the selected sites"
            raise ValueError(
                f"swap: replacements names {', '.join(map(repr, missing))}, which the function "
                f"does not call{scope}. It calls {', '.join(names) or 'no activation'}."
            )


def _list_unreached_names(call: UnreachedCall) -> list[str]:
    return [name for name in (call.function, GATES.get(call.function or "")) if name]


def _match_fusable_product(
    equation: Equation | ActivationCall, index: DefUseIndex
) -> ActivationCall | None:
    """Matches `f(gate) * value` if one of jact's gated units computes exactly that."""
    call = match_gated_unit(equation, index)
    if call is None or call.gate is None or call.function not in GATED_UNITS:
        return None
    # Any cast between the gate and the result changes the values.
    atoms = [*call.invars, *(v for inner in call.body.equations for v in inner.outvars)]
    if len(call.gate.invars) != 1 or len({atom.aval.dtype for atom in atoms}) != 1:
        return None
    # An LSTM's gates are sigmoids times values too, and are no faster when fused.
    is_in_glu = index.jaxpr.function == "glu" and index.jaxpr.file in JAX_NN_FILES
    is_fused = call.source in ("jax.nn", "jact") and (call.function != "sigmoid" or is_in_glu)
    return call if is_fused else None


def _iter_reachable_calls(jaxpr: JaxprView) -> Iterator[ActivationCall]:
    for equation in jaxpr.equations:
        if isinstance(equation, ActivationCall):
            yield equation
        elif equation.primitive_name in CONTROL_FLOW - {"custom_rule"}:
            for subjaxpr in equation.subjaxprs:
                yield from _iter_reachable_calls(subjaxpr)
