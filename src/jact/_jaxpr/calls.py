"""Outlining the equations of one activation as a single `ActivationCall`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import axis_maps, primitives
from .ir import Atom, Equation, JaxprView, eval_jaxpr, is_literal, iter_equations, shape

type CallSource = Literal["jax.nn", "jact", "user", "formula"]
type CallKind = Literal["elementwise", "gated", "rows", "other"]


@dataclass(frozen=True, eq=False)
class _Operand:
    """Stands for one operand, since two of them can be the same variable."""

    aval: Any


@dataclass(frozen=True, eq=False)
class ActivationCall:
    """One call of an activation.

    Attributes:
        function: The activation's name.
        source: Whose code computes it. A "formula" is written out in the model, and its name is
            only a label until `prove_formula` confirms it.
        kind: `f(x)` on each element, `f(gate, value)`, a map of rows, or none of those.
        invars: x, then a gated unit's value, then any parameters and masks.
        body: Computes the result from `invars`.
        last: The equation that gives the result.
        options: The keyword arguments that select a variant of a `jax.nn` function.
        gate: The activation in a gated unit that is written as a product.
        gate_function: The name of the activation in a call of `jact.gated`.
        argument_names: The name of each of `invars`, if a proof bound them.
        operand_axes: The result's axis for each axis of each of `invars`, from the same proof.
        reduced_axes: The axes of the result that the proof's reductions cover.
    """

    function: str
    source: CallSource
    kind: CallKind
    invars: Sequence[Atom]
    body: JaxprView
    last: Equation
    options: Mapping[str, Any] = field(default_factory=dict)
    gate: "ActivationCall | None" = None
    gate_function: str | None = None
    argument_names: Sequence[str] | None = None
    operand_axes: Sequence[Sequence[int | None]] | None = None
    reduced_axes: tuple[int, ...] | None = None

    primitive_name = "activation"
    subjaxprs = ()

    @property
    def outvars(self) -> Sequence[Atom]:
        return self.last.outvars

    def bind(self, operands: Sequence[Any]) -> list[Any]:
        return eval_jaxpr(self.body, operands)

    def iter_equations(self) -> Iterator[Equation]:
        """Yields every equation of the call, including those of nested calls."""
        for equation in iter_equations(self.body.equations):
            yield from (
                equation.iter_equations() if isinstance(equation, ActivationCall) else [equation]
            )

    def get_operand_axes(self, operand: int) -> Sequence[int | None]:
        """Returns the result axis for each axis of `operand`. `vmap` may have moved them."""
        if self.operand_axes is not None:
            return self.operand_axes[operand]
        rank, operand_rank = len(shape(self.outvars[0])), len(shape(self.invars[operand]))
        axes = _track_axes(self.body, operand).axes if operand_rank else ()
        return range(rank - operand_rank, rank) if axes is None else axes

    def get_row_axes(self) -> tuple[int, ...]:
        """Returns the result axes that a row function, such as softmax, normalises over."""
        if self.reduced_axes is not None:
            return self.reduced_axes
        axes = self.get_operand_axes(0)
        return tuple(
            sorted(t for a in _track_axes(self.body, 0).reduced if (t := axes[a]) is not None)
        )

    def align_operands(self, operands: Sequence[Any]) -> list[Any]:
        """Returns the operands, each as a scalar or transposed to the axes of the result."""
        rank = len(shape(self.outvars[0]))
        return [_align_axes(x, self.get_operand_axes(k), rank) for k, x in enumerate(operands)]


def _align_axes(x: Array, axes: Sequence[int | None], rank: int) -> Array:
    if not axes or list(axes) == list(range(rank)):
        return x
    targets = [t for t in axes if t is not None]
    x = jnp.asarray(x)[tuple(0 if t is None else slice(None) for t in axes)]
    return lax.expand_dims(
        x.transpose(np.argsort(targets)), [t for t in range(rank) if t not in targets]
    )


class _AxisPath(NamedTuple):
    """Where an operand's axes are in a later value, and which of them were reduced first."""

    axes: Sequence[int | None] | None
    reduced: Sequence[int] = ()


def _track_axes(jaxpr: JaxprView, operand: int) -> _AxisPath:
    start = jaxpr.invars[operand]
    sizes, reduced = shape(start), []
    axes_by_atom: dict[Atom, Sequence[int | None]] = {start: range(len(sizes))}
    for equation in jaxpr.equations:
        for k, atom in enumerate(equation.invars):
            if is_literal(atom) or atom not in axes_by_atom:
                continue
            path = _map_axes(equation, k)
            reduced = reduced or [a for a, t in enumerate(axes_by_atom[atom]) if t in path.reduced]
            if path.axes is not None:
                moved = [None if t is None else path.axes[t] for t in axes_by_atom[atom]]
                if all(t is not None or n == 1 for t, n in zip(moved, sizes, strict=True)):
                    axes_by_atom.setdefault(equation.outvars[0], moved)
    return _AxisPath(
        None if is_literal(jaxpr.outvars[0]) else axes_by_atom.get(jaxpr.outvars[0]), reduced
    )


def _map_axes(equation: Equation | ActivationCall, operand: int) -> _AxisPath:
    if isinstance(equation, ActivationCall):
        return _track_axes(equation.body, operand)
    if not equation.outvars:
        return _AxisPath(None)
    if body := equation.body():
        return _track_axes(body, operand)
    if equation.primitive_name == "cond":
        return _track_axes(equation.subjaxprs[0], operand - 1) if operand else _AxisPath(None)
    if (maps := axis_maps.get_axis_maps(equation, operand)) is None:
        return _AxisPath(None)
    targets = {axis_map.source: axis_map.target for axis_map in maps if axis_map.kind == "identity"}
    axes = [targets.get(a) for a in range(len(shape(equation.invars[operand])))]
    return _AxisPath(
        axes,
        axis_maps.get_reduced_axes(equation)
        if equation.primitive_name in primitives.REDUCTIONS
        else (),
    )


def outline_equation(
    equation: Equation,
    function: str,
    source: CallSource,
    kind: CallKind,
    order: Sequence[int] | None = None,
) -> ActivationCall:
    """Returns the call that consists of `equation`, with its operands in the given `order`."""
    operands = [_Operand(v.aval) for v in equation.invars]
    order = range(len(operands)) if order is None else order
    body = JaxprView(
        [operands[k] for k in order], [replace(equation, invars=operands)], equation.outvars
    )
    invars = [equation.invars[k] for k in order]
    return ActivationCall(function, source, kind, invars, body, equation)


class DefUseIndex:
    """The producer and the users of each variable in one jaxpr."""

    def __init__(self, jaxpr: JaxprView) -> None:
        self.jaxpr = jaxpr
        self._producers = {v: equation for equation in jaxpr.equations for v in equation.outvars}
        self._order = {equation: k for k, equation in enumerate(jaxpr.equations)}
        self._users: dict[Atom, list[Any]] = {}
        for equation in jaxpr.equations:
            for v in equation.invars:
                self._users.setdefault(id(v), []).append(equation)
        for v in (*jaxpr.outvars, *jaxpr.captures):
            self._users.setdefault(id(v), []).append(None)

    def get_producer(self, atom: Atom) -> Any:
        return None if is_literal(atom) else self._producers.get(atom)

    def get_producer_index(self, atom: Atom) -> int:
        return self._order.get(self.get_producer(atom), -1)

    def is_used_once(self, atom: Atom) -> bool:
        return len(self._users[id(atom)]) == 1

    def skip_producers(self, atom: Atom, skipped: frozenset[str] = primitives.CASTS) -> Atom:
        """Returns the value that `atom` is computed from by the `skipped` primitives alone."""
        while (equation := self.get_producer(atom)) and equation.primitive_name in skipped:
            atom = equation.invars[0]
        return atom

    def is_broadcast(self, atom: Atom, like: Atom) -> bool:
        """Returns True if `atom` is a literal or is broadcast from fewer elements than `like`."""
        source = self.skip_producers(atom, primitives.CASTS | {"broadcast_in_dim"})
        sizes = [math.prod(shape(v)) for v in (source, like)]
        return is_literal(source) or sizes[0] != sizes[1] or (sizes[1] == 1 and source is not atom)

    def slice_equations(self, inputs: Sequence[Atom], last: Any) -> tuple[list[Any], list[Atom]]:
        """Returns the equations from `inputs` to `last`, and the other inputs that they read."""
        equations, others, stack, seen = {last}, [], list(last.invars), set(map(id, inputs))
        while stack:
            if is_literal(atom := stack.pop()) or id(atom) in seen:
                continue
            seen.add(id(atom))
            if (equation := self.get_producer(atom)) is None:
                others.append(atom)
            else:
                equations.add(equation)
                stack += equation.invars
        return sorted(equations, key=self._order.__getitem__), others

    def outline(
        self,
        inputs: Sequence[Atom],
        last: Equation,
        function: str,
        source: CallSource,
        kind: CallKind,
    ) -> ActivationCall:
        """Returns the call that starts from `inputs` and ends at `last`."""
        equations, others = self.slice_equations(inputs, last)
        invars = [*inputs, *others]
        return ActivationCall(
            function, source, kind, invars, JaxprView(invars, equations, last.outvars), last
        )


type Matcher = Callable[[Any, DefUseIndex], ActivationCall | None]


def outline_matches(
    jaxpr: JaxprView, match: Matcher, *, enters_differentiated: bool = False
) -> JaxprView:
    """Outlines each match as an `ActivationCall`, and drops the equations that only it needs.

    A call cannot be replaced once its derivative has been traced, so differentiated equations
    are skipped unless `enters_differentiated` is set.
    """

    def is_skipped(equation: Any) -> bool:
        is_differentiated = isinstance(equation, Equation) and equation.is_differentiated
        return is_differentiated and not enters_differentiated

    index, equations = DefUseIndex(jaxpr), []
    needed, absorbed = set(map(id, (*jaxpr.outvars, *jaxpr.captures))), set()
    for equation in reversed(jaxpr.equations):
        if equation in absorbed and needed.isdisjoint(map(id, equation.outvars)):
            continue
        call = match(equation, index) if len(equation.outvars) == 1 else None
        if call and not any(map(is_skipped, call.body.equations)):
            absorbed.update(call.body.equations)
            equation = call
        elif equation.primitive_name in primitives.CONTROL_FLOW and not is_skipped(equation):
            subjaxprs = [
                outline_matches(inner, match, enters_differentiated=enters_differentiated)
                for inner in equation.subjaxprs
            ]
            equation = replace(equation, subjaxprs=subjaxprs)
        needed.update(map(id, equation.invars))
        equations.append(equation)
    return replace(jaxpr, equations=equations[::-1])
