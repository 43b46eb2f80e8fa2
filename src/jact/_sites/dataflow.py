"""Dependencies between the values of a `Graph`."""

from collections.abc import Callable, Iterable

from .graph import GraphValue, Node


def find_ancestors(
    values: Iterable[GraphValue], should_follow: Callable[[Node], bool] = lambda node: True
) -> set[GraphValue]:
    """Returns `values` and all that they are computed from, through the nodes to follow."""
    visited = set(values)
    stack = list(visited)
    while stack:
        node = stack.pop().producer
        if node is not None and should_follow(node):
            operands = {*node.ins, *filter(None, [node.next_carry])} - visited
            visited |= operands
            stack += operands
    return visited


def get_producers(values: Iterable[GraphValue]) -> set[Node]:
    return {value.producer for value in values if value.producer}
