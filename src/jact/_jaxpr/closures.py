"""Finding what a custom derivative rule closes over.

A rule is a Python function that JAX calls after the forward pass is traced, so a jaxpr shows
neither its code nor the tracers in its closure.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import jax
from jax.core import AbstractValue, Trace, Tracer
from jax.extend.core import Jaxpr

# These hold no part of a closure, and several lead to every object of a trace.
_LEAF_TYPES = (
    type,
    ModuleType,
    Jaxpr,
    AbstractValue,
    Trace,
    Tracer,
    jax.stages.Traced,
)


class Reference(NamedTuple):
    """A closure cell, an attribute or a container's item."""

    get: Callable[[], Any]
    set: Callable[[Any], None]


def iter_references(root: Any) -> Iterator[tuple[Any, Reference]]:
    """Yields each object that `root` holds at any depth. Module globals are not followed."""
    visited: dict[int, Any] = {}
    stack = [_refer_to_item([root], 0)]
    while stack:
        reference = stack.pop()
        try:
            value = reference.get()
        except (AttributeError, ValueError):  # An unassigned slot, or an empty cell.
            continue
        yield value, reference
        if id(value) in visited or issubclass(type(value), _LEAF_TYPES):
            continue
        # A tuple is replaced as a whole, so each of its holders needs its own references.
        if not isinstance(value, tuple):
            visited[id(value)] = value
        stack += _list_children(value, reference)


def _list_children(value: Any, parent: Reference) -> list[Reference]:
    if isinstance(value, tuple):
        return [_refer_to_tuple_item(parent, index) for index in range(len(value))]
    if isinstance(value, list):
        return [_refer_to_item(value, index) for index in range(len(value))]
    if isinstance(value, dict):
        return [_refer_to_item(value, key) for key in value]
    if isinstance(value, FunctionType):
        cells = [_refer_to_attribute(cell, "cell_contents") for cell in value.__closure__ or ()]
        return cells + [_refer_to_attribute(value, n) for n in ("__defaults__", "__kwdefaults__")]
    if isinstance(value, MethodType):
        return [_refer_to_item([value.__func__], 0), _refer_to_item([value.__self__], 0)]
    if isinstance(value, functools.partial):
        return [_refer_to_item([value.func], 0), *_refer_to_arguments(value)]
    return [_refer_to_attribute(value, name) for name in _list_storage_names(type(value))]


def _list_storage_names(cls: type) -> list[str]:
    """Returns the attributes that store an instance's fields: its slots and `__dict__`."""
    slots = [
        name
        for base in inspect.getmro(cls)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
    return [*slots, "__dict__"]


def _refer_to_item(container: Any, key: Any) -> Reference:
    return Reference(lambda: container[key], functools.partial(container.__setitem__, key))


def _refer_to_attribute(owner: Any, name: str) -> Reference:
    # The methods of `object` bypass `__getattr__` and the guard of a frozen dataclass.
    return Reference(
        lambda: object.__getattribute__(owner, name),
        lambda value: object.__setattr__(owner, name, value),
    )


def _refer_to_tuple_item(parent: Reference, index: int) -> Reference:
    def set_item(value: Any) -> None:
        items = parent.get()
        parent.set(tuple.__new__(type(items), (*items[:index], value, *items[index + 1 :])))

    return Reference(lambda: parent.get()[index], set_item)


def _refer_to_arguments(partial: Any) -> list[Reference]:
    def set_arguments(args: tuple) -> None:
        partial.__setstate__((partial.func, args, partial.keywords, vars(partial)))

    return [Reference(lambda: partial.args, set_arguments), _refer_to_item([partial.keywords], 0)]
