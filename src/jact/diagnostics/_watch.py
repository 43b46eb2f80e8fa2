"""`watch`: a function's result, with statistics on every activation in it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax.typing import ArrayLike

from .._jaxpr.tracing import TracedFunction
from .._sites.outlining import infer_parameters
from .._sites.patterns import Patterns
from ._analysis import SATURATION, ModelAnalysis, Options, join_operands, trace_mask
from ._axis_analysis.sites import SiteOptions
from ._stats import Stats


def watch[**Arguments, Output](
    fn: Callable[Arguments, Output],
    *,
    include: Patterns = "*",
    exclude: Patterns = (),
    mask: Callable[..., ArrayLike] | None = None,
    mask_axes: Sequence[int] | None = None,
    unit_axis: int | Mapping[str, int] | None = None,
    saturation: float = SATURATION,
) -> Callable[Arguments, tuple[Output, Stats]]:
    """Makes `fn` also return statistics on each activation that it calls.

    Its outputs, gradients and NNX state updates stay as they were. It is traced on every
    call, so put the result under `jax.jit`, and write `grad(watch(f), has_aux=True)`
    rather than `watch(grad(f))`.

    Args:
        fn: Any function that `jax.jit` could trace, or an NNX or Equinox model.
        include: Shell-style patterns for the names of the sites to watch.
        exclude: Patterns for those to leave out.
        mask: Takes `fn`'s arguments and returns True for each sample that counts, in a
            shape such as (batch, tokens).
        mask_axes: The data's axis for each of the mask's, if the program does not link them
            and their sizes are alike.
        unit_axis: The axis of units at every activation, or a dict of axes by pattern. By
            default it follows from the weights that feed each, and is the last if none do.
        saturation: A derivative below this fraction of the function's maximum is saturated.

    Returns:
        A function of the same arguments that returns `(output, stats)`.

    Examples:
        >>> import jax.numpy as jnp, jact
        >>> from jact import diagnostics
        >>> def layer(params, x):
        ...     return jact.relu(x @ params["hidden"])
        >>> params = {"hidden": jnp.array([[1.0, -1.0]])}
        >>> _, stats = diagnostics.watch(layer)(params, jnp.ones((8, 1)))
        >>> stats["hidden/relu"].dead.tolist()
        [False, True]
    """
    options = Options(
        "watch", fn, SiteOptions(include, exclude, unit_axis, mask_axes), mask, saturation
    )

    @functools.wraps(fn, updated=())
    def watched(*args: Any, **kwargs: Any) -> tuple[Output, Stats]:
        traced = TracedFunction(fn, args, kwargs, "watch")
        traced_mask = trace_mask(options, traced)
        analysis = ModelAnalysis(options, traced, traced_mask, infer_parameters(traced))
        results, stats = analysis.count(join_operands(traced.main, traced_mask, traced.arrays), {})
        return traced.finish(results), stats

    return watched
