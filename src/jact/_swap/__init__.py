"""`swap`: a function with other activations instead of those that it calls."""

from collections.abc import Callable, Mapping

from .._core.registry import ALIASES
from .._jaxpr.tracing import split_bound_method
from .._jaxpr.trees import is_nnx
from .._sites.patterns import Patterns, check_patterns, list_patterns
from .plan import SwapOptions
from .substitutes import Function
from .swapped import Swapped, SwappedBase


def swap[**Arguments, Output](
    fn: Callable[Arguments, Output],
    replacements: Mapping[str, Function] | None = None,
    *,
    include: Patterns = "*",
    exclude: Patterns = (),
    recompute: bool = False,
) -> SwappedBase[Arguments, Output]:
    """Makes `fn` call jact wherever it calls an activation of `jax.nn`, at any depth.

    `silu(gate) * value` and its relatives become one gated unit, and a formula such as
    `x * tanh(softplus(x))` becomes one call. An expression that is not provably an activation is
    left unchanged. `fn` is traced on every call, so put the result under `jax.jit`. Differentiate
    outside it: `grad(swap(f))`.

    Args:
        fn: Any function that `jax.jit` could trace, or an NNX or Equinox model.
        replacements: Other functions to call, by the name of the activation that they replace.
            They also replace jact's own calls, and formulas such as `maximum(x, 0)`. Each is
            given the call's inputs, those of its parameters that it has a name for, and a
            softmax's `axis` and `where`.
        include: Shell-style patterns for the names of the sites to change. The names are those
            of `diagnostics.watch`.
        exclude: Patterns for the sites to leave unchanged.
        recompute: Whether to recompute each selected activation in the backward pass, instead of
            storing its output for the next matmul, convolution or gating product. This saves
            training memory and repeats no matmul. Calls inside a `jax.checkpoint` are left to
            that checkpoint. A 16-bit `jax.nn.softmax` is recomputed even if this is False.

    Returns:
        A function of the same arguments. For a model it is also a model, which holds the original
        as its `model` attribute. Its `list` method takes the same arguments, and returns the
        sites, what is swapped at each, and what cannot be reached.

    Raises:
        ValueError: When the result is called, if a name in `replacements` or a pattern matches
            nothing, if a selected call cannot be replaced, or if `fn` writes a variable of an
            enclosing Linen module.

    Examples:
        >>> import jax
        >>> def block(x):
        ...     return jax.nn.relu(jax.nn.silu(x) * (x[::-1] + 1))
        >>> print(jact.swap(block, {"relu": jact.gelu}).list(jnp.ones(4)))
        1 × silu(gate) * value → swiglu: silu
        1 × relu → gelu: relu
    """
    if not callable(fn):
        raise TypeError(f"swap: fn must be a function, got {fn!r:.60}.")
    replacements = {} if replacements is None else replacements
    if not isinstance(replacements, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in replacements.items()
    ):
        raise TypeError(
            f"swap: replacements must map names to functions, got {replacements!r:.60}. "
            'Write {"relu": jact.gelu}.'
        )
    if not isinstance(recompute, bool):
        raise TypeError(f"swap: recompute must be a bool, got recompute={recompute!r:.60}.")
    check_patterns("swap", include, exclude)
    options = SwapOptions(tuple(list_patterns(include)), tuple(list_patterns(exclude)), recompute)
    functions = {ALIASES.get(name, name): f for name, f in replacements.items()}
    if is_nnx(split_bound_method(fn)[0]) or any(map(is_nnx, functions.values())):
        from .nnx_module import SwappedModule

        return SwappedModule(fn, functions, options)
    return Swapped(fn, functions, options)
