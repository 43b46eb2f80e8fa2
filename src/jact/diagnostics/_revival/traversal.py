"""Propagating unit labels across a graph, with an error wherever units mix."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np

from ..._jaxpr import primitives
from ..._sites.graph import GraphValue, Node
from .labels import Labels, is_supported, propagate_backward, propagate_forward, stack_rows

type LabelMap = dict[GraphValue, Labels]


class RevivalError(Exception):
    """A site's units cannot be replaced safely. The message is the reason."""


class Worklist:
    """A queue of distinct nodes, in execution order (`sign=1`) or its reverse (`sign=-1`)."""

    def __init__(self, sign: int) -> None:
        self._sign, self._heap, self._pending = sign, [], {}

    def __bool__(self) -> bool:
        return bool(self._heap)

    def push(self, nodes: Iterable[Node | None]) -> None:
        for node in filter(None, nodes):
            if (key := self._sign * node.index) not in self._pending:
                self._pending[key] = node
                heapq.heappush(self._heap, key)

    def __iter__(self) -> Iterator[Node]:
        while self._heap:
            yield self._pending.pop(heapq.heappop(self._heap))


def label_results(node: Node, operands: list[int], known: LabelMap) -> list[GraphValue]:
    """Labels the results from these operands. Returns those that gained labels."""
    if node.primitive_name == "stack" and operands:
        rows = list(map(known.get, node.ins))
        return list(node.outs) if merge_labels(known, node.outs[0], stack_rows(node, rows)) else []
    changed = []
    for k in operands:
        for result, value in enumerate(node.outs):
            if (labels := propagate_forward(node, k, result, known[node.ins[k]])) is None:
                operation = (
                    "a normalisation or a sum"
                    if node.primitive_name in primitives.REDUCTIONS
                    else node.primitive_name
                )
                raise RevivalError(f"its units are mixed by {operation}")
            changed += [value] * merge_labels(known, value, labels)
    return changed


def label_operands(
    node: Node, operands: list[int], known: LabelMap, sharing_error: str | None = None
) -> list[GraphValue]:
    """Labels `operands` from the results. One that units share is skipped, or is an error."""
    if node.primitive_name == "unstack" and operands:
        labels = stack_rows(node, list(map(known.get, node.outs)))
        return list(node.ins) if merge_labels(known, node.ins[0], labels) else []
    changed = []
    for result, value in enumerate(node.outs):
        for k in operands if value in known else ():
            if not is_supported(node, k, result):
                raise RevivalError(f"its input comes through {node.primitive_name}")
            if (labels := propagate_backward(node, k, result, known[value])) is not None:
                changed += [node.ins[k]] * merge_labels(known, node.ins[k], labels)
            elif sharing_error:
                raise RevivalError(sharing_error)
    return changed


def merge_labels(known: LabelMap, value: GraphValue, labels: Labels) -> bool:
    """Adds `labels` to those of `value`, and returns True if any were new."""
    if labels.max(initial=-1) < 0:
        return False
    old = known.get(value, np.int32(-1))
    if np.any((old != labels) & (old >= 0) & (labels >= 0)):
        raise RevivalError("several of its units share the same weights")
    known[value] = np.maximum(old, labels)
    return bool(np.any(known[value] != old))
