"""Handling the state that a traced function changes in Flax models."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import jax
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state

from .trees import get_nnx


class NnxSnapshot:
    """The attributes, the variable metadata and the arrays of an NNX object at one time."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self._structure, self._leaves = self._flatten()

    def has_changed(self) -> bool:
        structure, leaves = self._flatten()
        return structure != self._structure or [*map(id, leaves)] != [*map(id, self._leaves)]

    def _flatten(self) -> tuple[Any, list[Any]]:
        graph_def, state = get_nnx().split(self.node, graph=True)
        leaves, state_def = jax.tree.flatten(state)
        return (graph_def, state_def), leaves


class LinenWriteGuard:
    """Raises if a trace writes a variable of a Linen module that was bound outside that trace.

    The variable would hold a leaked tracer. Create the guard before the trace starts.
    """

    def __init__(self, caller: str) -> None:
        self._caller = caller
        self._linen = sys.modules.get("flax.linen")
        self._outer_trace = get_opaque_trace_state(convention="flax")
        self._snapshots: dict[int, tuple[dict, dict]] = {}

    @contextlib.contextmanager
    def check(self) -> Iterator[None]:
        if self._linen is None:
            yield
            return

        def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            if (scope := context.module.scope) and scope.root.trace_level == self._outer_trace:
                self._record(scope.root)
            return method(*args, **kwargs)

        # The enclosing modules can call `self.param` or `self.sow` without being intercepted.
        for module in self._linen.module._context.module_stack:
            if module is not None and module.scope is not None:
                self._record(module.scope.root)
        with self._linen.intercept_methods(intercept):
            yield
        if written := self._undo_writes():
            raise ValueError(
                f"{self._caller}: fn creates or updates the Linen variables {', '.join(written)}, "
                "which belong to a module outside it. Apply it to the whole model instead, as in "
                f"{self._caller}(model.apply, ...), and select a submodule with include."
            )

    def _record(self, scope: Any) -> None:
        stack = [scope._variables]
        while stack:
            if isinstance(node := stack.pop(), dict) and id(node) not in self._snapshots:
                self._snapshots[id(node)] = node, dict(node)
                stack += node.values()

    def _undo_writes(self) -> list[str]:
        """Restores each entry that now holds a tracer, and returns the names of those entries."""
        written = []
        for node, before in self._snapshots.values():
            for key, value in list(node.items()):
                if value is not before.get(key) and _has_tracer(value):
                    written.append(repr(key))
                    if key in before:
                        node[key] = before[key]
                    else:
                        del node[key]
        return written


def _has_tracer(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))
