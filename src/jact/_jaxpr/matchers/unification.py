"""Proving that equations compute what a reference function computes.

The reference is traced once, on vectors, and its jaxpr is expanded to an expression tree: the
pattern. `unify` walks the pattern and the candidate equations backwards from their results.
Each primitive, parameter, dtype and constant must be equal, up to the order of commutative
operands, and every use of one reference argument must be the same variable.

`vmap` and broadcasting insert transposes and broadcasts anywhere, so the walk does not compare
those. It labels each axis of each value with the result axis that indexes it, as `einsum` does.
A reduction labels its reduced axes with the result axes that its own result lacks. Thus
`x - max(x, axis)` uses `x` twice with equal labels, while a maximum that is broadcast back along
any other axis gives different labels and fails to unify.

The proof is syntactic. An algebraically equal expression in another form does not match.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import control_flow
from ..calls import ActivationCall, DefUseIndex
from ..ir import Atom, Equation, JaxprView, is_literal, shape, wrap_jaxpr

# For each axis of a value, the result axis that indexes it, or None if it is broadcast.
type AxisLabels = tuple[int | None, ...]

JAX_NN_FILES = frozenset(f.__code__.co_filename for f in (jax.nn.gelu, jax.nn.softmax))
_COMMUTATIVE = frozenset({"add", "mul", "max", "min"})
_REDUCTIONS = frozenset({"reduce_max", "reduce_sum"})


class Pattern(NamedTuple):
    """An operation on other patterns. With no operands, it is a constant or an `argument`."""

    key: Hashable
    operands: tuple["Pattern", ...] = ()
    argument: str | None = None


class Binding(NamedTuple):
    """The variable that an argument of the reference is bound to."""

    atom: Atom
    labels: AxisLabels


class Proof(NamedTuple):
    """The arguments, by name, and the reduction axes for which the reference gives the result."""

    arguments: dict[str, Binding]
    reduced_axes: tuple[int, ...] | None


class _Scope(NamedTuple):
    """A jaxpr. For a subjaxpr, also the equation that calls it and that equation's scope."""

    def_use: DefUseIndex
    caller: Any = None
    parent: "_Scope | None" = None


class _Term(NamedTuple):
    atom: Atom
    labels: AxisLabels
    scope: _Scope

    @property
    def producer(self) -> Any:
        return self.scope.def_use.get_producer(self.atom)


@dataclass(frozen=True)
class _State:
    """For each argument, the variables that all its uses so far are a copy of, nearest first."""

    candidates: Mapping[str, Sequence[Binding]] = field(default_factory=dict)
    reduced_axes: tuple[int, ...] | None = None


def trace_reference(
    reference: Callable[..., Any], types: Mapping[str, tuple[np.dtype, bool]], x64: bool
) -> JaxprView:
    """Traces `reference` on vectors. `types` has each argument's dtype and weak type, in order."""
    structs = [jax.ShapeDtypeStruct((2,), dtype, weak_type=weak) for dtype, weak in types.values()]
    with jax.enable_x64(x64), jax.disable_jit(False), jax.numpy_dtype_promotion("standard"):
        trace = jax.make_jaxpr(lambda *xs: reference(**dict(zip(types, xs, strict=True))))
        return wrap_jaxpr(trace(*structs))


def build_pattern(jaxpr: JaxprView, argument_names: Sequence[str]) -> Pattern:
    names = dict(zip(jaxpr.invars, argument_names, strict=True))

    def expand(term: _Term) -> Pattern:
        *_, term = _iter_copies(term)
        if (constant := _fold_constant(term)) is not None:
            return Pattern(_get_constant_key(constant))
        if term.producer is None:
            return Pattern(term.atom.aval.dtype, argument=names[term.atom])
        return Pattern(_get_operation_key(term), tuple(map(expand, _list_operands(term, (2,)))))

    return expand(_Term(jaxpr.outvars[0], (0,), _Scope(DefUseIndex(jaxpr))))


def unify(
    pattern: Pattern, result: Atom, index: DefUseIndex, *, binds_inputs_only: bool = False
) -> Proof | None:
    """Returns a proof that `result` is an instance of `pattern`, or None.

    With `binds_inputs_only`, an argument must be a literal or an input of the indexed jaxpr.
    """
    sizes, root = shape(result), _Scope(index)

    def normalize(labels: Sequence[int | None]) -> list[int | None]:
        return [None if axis is None or sizes[axis] == 1 else axis for axis in labels]

    def bind_argument(pattern: Pattern, term: _Term, state: _State) -> Iterator[_State]:
        copies = [
            Binding(copy.atom, copy.labels)
            for copy in _iter_copies(term)
            if copy.scope is root and not (binds_inputs_only and copy.producer)
        ]
        name = pattern.argument or ""
        common = [
            old
            for old in state.candidates.get(name, copies)
            if any(
                new.atom is old.atom and normalize(new.labels) == normalize(old.labels)
                for new in copies
            )
        ]
        if common and term.atom.aval.dtype == pattern.key:
            yield replace(state, candidates={**state.candidates, name: common})

    def match(pattern: Pattern, term: _Term, state: _State) -> Iterator[_State]:
        if pattern.argument:
            yield from bind_argument(pattern, term, state)
            return
        *_, term = _iter_copies(term)
        if not pattern.operands:
            constant = _fold_constant(term)
            if constant is not None and _get_constant_key(constant) == pattern.key:
                yield state
            return
        if term.producer is None or _get_operation_key(term) != pattern.key:
            return
        operands, name = _list_operands(term, sizes), term.producer.primitive_name
        if name in _REDUCTIONS:
            axes = tuple(axis for axis in range(len(sizes)) if axis not in term.labels)
            state = replace(state, reduced_axes=state.reduced_axes or axes)
            if not has_consistent_axes(operands[0], axes, state.reduced_axes or ()):
                return
        if len(operands) == len(pattern.operands):
            for order in itertools.permutations(operands) if name in _COMMUTATIVE else [operands]:
                yield from match_all(pattern.operands, order, state)

    def has_consistent_axes(operand: _Term, axes: Sequence[int], expected: Sequence[int]) -> bool:
        """Whether a reduction covers exactly the `expected` axes, apart from those of size 1."""
        pairs = zip(shape(operand.atom), operand.labels, strict=True)
        labelled = [(size, axis) for size, axis in pairs if size != 1]
        covered = {axis for axis in axes if sizes[axis] != 1}
        return (
            covered == {axis for axis in expected if sizes[axis] != 1}
            and covered <= {axis for _, axis in labelled}
            and all(axis is not None and size == sizes[axis] for size, axis in labelled)
        )

    def match_all(
        patterns: Sequence[Pattern], terms: Sequence[_Term], state: _State
    ) -> Iterator[_State]:
        if not patterns:
            yield state
            return
        for next_state in match(patterns[0], terms[0], state):
            yield from match_all(patterns[1:], terms[1:], next_state)

    for state in match(pattern, _Term(result, tuple(range(len(sizes))), root), _State()):
        return Proof({name: c[0] for name, c in state.candidates.items()}, state.reduced_axes)
    return None


def _iter_copies(term: _Term | None) -> Iterator[_Term]:
    """Yields `term`, then each earlier term that has the same elements."""
    while term is not None:
        yield term
        term = _find_original(term)


def _find_original(term: _Term) -> _Term | None:
    atom, labels, scope = term
    if (equation := term.producer) is None:
        inputs = scope.def_use.jaxpr.invars
        if scope.parent is None or is_literal(atom) or atom not in inputs:
            return None
        return _Term(scope.caller.invars[inputs.index(atom)], labels, scope.parent)
    if not isinstance(equation, Equation):
        return None
    match equation.primitive_name:
        case "jit" if control_flow.is_plain_jit(equation):
            return _enter_subjaxpr(term)
        case "copy" | "copy_p" | "pvary":
            return _align_operand(term, 0)
        case "convert_element_type" if equation.invars[0].aval.dtype == atom.aval.dtype:
            return _align_operand(term, 0)
        case "reshard" if scope.parent or _get_spec(equation.invars[0]) == _get_spec(atom):
            # `jax.numpy` inserts these under a mesh. One that the model applies itself must stay.
            return _align_operand(term, 0)
        case "transpose":
            permutation = equation.value_params["permutation"]
            return _align_operand(term, 0, [permutation.index(a) for a in range(len(labels))])
        case "broadcast_in_dim" if len(equation.invars) == 1:
            return _align_operand(term, 0, equation.value_params["broadcast_dimensions"])
        case "max":
            # `jnp.max(x, initial=-inf)` adds this identity.
            for position in (0, 1):
                if _fold_constant(_align_operand(term, position)) == -np.inf:
                    return _align_operand(term, 1 - position)
    return None


def _get_spec(atom: Atom) -> Any:
    return atom.aval.sharding.spec


def _enter_subjaxpr(term: _Term) -> _Term:
    equation = term.producer
    (body,) = equation.subjaxprs
    scope = _Scope(DefUseIndex(body), equation, term.scope)
    return _Term(body.outvars[equation.outvars.index(term.atom)], term.labels, scope)


def _align_operand(term: _Term, position: int, axes: Sequence[int | None] | None = None) -> _Term:
    """Returns an operand of `term`'s producer, whose axes are the given `axes` of `term`."""
    operand, result_sizes = term.producer.invars[position], shape(term.atom)
    sizes = shape(operand)
    labels = (
        term.labels[axis] if axis is not None and size == result_sizes[axis] else None
        for size, axis in zip(sizes, range(len(sizes)) if axes is None else axes, strict=True)
    )
    return _Term(operand, tuple(labels), term.scope)


def _list_operands(term: _Term, result_sizes: Sequence[int]) -> list[_Term]:
    equation = term.producer
    positions = range(len(equation.invars))
    if isinstance(equation, ActivationCall):
        return [_align_operand(term, k, equation.get_operand_axes(k)) for k in positions]
    if equation.primitive_name == "custom_rule":
        return [_enter_subjaxpr(term)]
    if equation.primitive_name not in _REDUCTIONS:
        return [_align_operand(term, k) for k in positions]
    (operand,), reduced_axes = equation.invars, equation.value_params["axes"]
    result_labels = iter(term.labels)
    unused = (a for a, size in enumerate(result_sizes) if a not in term.labels and size != 1)
    labels = (
        next(result_labels)
        if axis not in reduced_axes
        else None
        if size == 1
        else next(unused, None)
        for axis, size in enumerate(shape(operand))
    )
    return [_Term(operand, tuple(labels), term.scope)]


def _fold_constant(term: _Term) -> np.ndarray | None:
    """Returns the value of a term that is a scalar literal, or a cast or a square root of one."""
    *_, term = _iter_copies(term)
    dtype, equation = getattr(term.atom.aval, "dtype", None), term.producer
    if is_literal(term.atom) and not shape(term.atom):
        return np.asarray(term.atom.val).astype(dtype)
    if equation is None or equation.primitive_name not in ("convert_element_type", "sqrt"):
        return None
    if (operand := _fold_constant(_align_operand(term, 0))) is None:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt(operand) if equation.primitive_name == "sqrt" else operand, dtype)


def _get_constant_key(constant: np.ndarray) -> Hashable:
    return constant.dtype, constant.tobytes()


def _get_operation_key(term: _Term) -> Hashable:
    equation, dtype = term.producer, term.atom.aval.dtype
    name = equation.primitive_name
    if isinstance(equation, ActivationCall):
        return name, dtype, equation.function, equation.source == "user"
    if name == "custom_rule":
        return name, dtype, equation.find_rule_code(JAX_NN_FILES)
    if name in _REDUCTIONS or name == "convert_element_type":
        return name, dtype
    return name, dtype, tuple(equation.value_params.items())
