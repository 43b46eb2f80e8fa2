"""The callable that `swap` returns."""

import functools
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.tree_util import GetAttrKey

from .._jaxpr.tracing import TracedFunction
from .interpreter import SwapInterpreter
from .listing import Swaps, report_unreached, summarize_plan
from .plan import Plan, SwapOptions
from .substitutes import Function


class SwappedBase[**Arguments, Output]:
    """A function or a model with other activations. It takes the original's arguments."""

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        traced, plan = self._make_plan(args, kwargs)
        report_unreached(plan)
        interpreter = SwapInterpreter(targets=plan.substitutes | dict.fromkeys(plan.recomputations))
        outputs, _ = interpreter.run(plan.jaxpr, [*traced.main.constants, *traced.arrays])
        return traced.finish(outputs)

    def list(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Swaps:
        """Returns what a call with these arguments would swap. It traces, and runs nothing."""
        return summarize_plan(self._make_plan(args, kwargs)[1])

    def _get_swap_arguments(self) -> tuple[Callable[..., Any], dict[str, Function], SwapOptions]:
        raise NotImplementedError

    def _make_plan(self, args: Any, kwargs: Any) -> tuple[TracedFunction, Plan]:
        fn, replacements, options = self._get_swap_arguments()
        linen = sys.modules.get("flax.linen")
        if linen and isinstance(fn, linen.Module) and vars(fn).get("scope") is None:
            raise TypeError(
                f"swap: fn is a Linen module with no variables bound, {type(fn).__name__}. Swap "
                "the whole model's apply method, and select a submodule with include."
            )
        traced = TracedFunction(fn, args, kwargs, "swap")
        return traced, Plan(traced, replacements, options)

    def __reduce__(self) -> Any:
        from . import swap

        fn, replacements, options = self._get_swap_arguments()
        return functools.partial(swap, **options._asdict()), (fn, replacements)


@jax.tree_util.register_pytree_with_keys_class
class Swapped[**Arguments, Output](SwappedBase[Arguments, Output]):
    """A pytree whose children are the model and the replacements, if those are pytrees.

    Attributes:
        model: The function or the model that was swapped.
        replacements: The replacements, by name.
    """

    def __init__(
        self,
        model: Callable[Arguments, Output],
        replacements: dict[str, Function],
        options: SwapOptions,
    ) -> None:
        functools.update_wrapper(self, model, updated=())
        self.model, self.replacements, self._options = model, replacements, options

    def _get_swap_arguments(self) -> tuple[Callable[..., Any], dict[str, Function], SwapOptions]:
        return self.model, self.replacements, self._options

    def __repr__(self) -> str:
        return f"swap({self.model!r})"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        # Lets it decorate a method.
        return self if instance is None else types.MethodType(self, instance)

    def tree_flatten_with_keys(self) -> tuple[Any, Hashable]:
        # A plain function is static, since JAX accepts only arrays as leaves.
        static = {name: f for name, f in self.replacements.items() if _is_leaf(f)}
        dynamic = {name: f for name, f in self.replacements.items() if name not in static}
        static_model, model = (self.model, None) if _is_leaf(self.model) else (None, self.model)
        children = (GetAttrKey("model"), model), (GetAttrKey("replacements"), dynamic)
        return children, (static_model, tuple(sorted(static.items())), self._options)

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> "Swapped[Any, Any]":
        (static_model, replacements, options), (model, dynamic) = static, children
        model = model if static_model is None else static_model
        return cls(model, dict(replacements) | dynamic, options)


def _is_leaf(function: Any) -> bool:
    return jax.tree_util.all_leaves([function])
