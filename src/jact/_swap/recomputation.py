"""Putting a checkpoint around each activation and the operation that consumes it.

The backward pass needs an activation's input for its derivative, and its output for the weight
gradient of the next matmul or convolution, or for the gradient of the value that it gates. Inside
one checkpoint, only the input is a residual. The product is not repeated, since the backward pass
does not use its result.

A `log_softmax` followed by a gather is such a consumer too. On soft-capped logits, that
cross-entropy would store their exponentials beside the cap's input.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .._jaxpr import primitives
from .._jaxpr.calls import ActivationCall, DefUseIndex, outline_matches
from .._jaxpr.control_flow import is_plain_jit
from .._jaxpr.ir import Atom, Equation, JaxprView, is_float, is_literal, iter_equations

_LAYOUTS = primitives.parse_names(
    """broadcast_in_dim convert_element_type copy pvary reshape sharding_constraint squeeze
    transpose"""
)
_AFFINE = primitives.parse_names("add sub mul div neg")
# Differentiation stores the other operands of these anyway: a gate's value, or a dropout mask.
_SCALINGS = primitives.parse_names("mul select_n square integer_pow")
# These copy elements into an array that can be larger.
_COPIES = primitives.parse_names("concatenate pad")
_CHEAP = _LAYOUTS | _AFFINE | _SCALINGS | primitives.parse_names("jit slice split")
# These functions of `jax.numpy` are a `jit` around the equivalent of one primitive.
_JITTED = {"_where": "select_n", "_pad": "pad", "take_along_axis": "gather"}
# Limits the repeated work, since a recurrence of scalings can be as long as an unrolled loop.
_MAX_CHAIN_LENGTH = 12


@dataclass(frozen=True, eq=False)
class Recomputation:
    """A consumer and the equations that compute its operands, to run in one checkpoint.

    Attributes:
        body: Those equations. The last one is the consumer.
        is_in_scan: A loop already keeps XLA from merging the recomputation with the forward pass.
        biases: The broadcast addends. Behind a barrier, XLA would not fuse one into a matmul.
    """

    body: JaxprView
    is_in_scan: bool
    biases: Collection[Atom]

    primitive_name = "recomputation"

    @property
    def invars(self) -> Any:
        return self.body.invars

    @property
    def outvars(self) -> Any:
        return self.body.outvars

    @property
    def subjaxprs(self) -> list[JaxprView]:
        return [self.body]

    @property
    def prevent_cse(self) -> bool | tuple[bool, ...]:
        """Which operands pass through an optimisation barrier, in the form for `jax.checkpoint`."""
        return not self.is_in_scan and tuple(v not in self.biases for v in self.invars)


def outline_recomputations(jaxpr: JaxprView, calls: Collection[ActivationCall]) -> JaxprView:
    """Outlines each consumer that would store a value computed from one of `calls`."""
    is_in_scan = dict(_iter_equations(jaxpr, is_in_scan=False))

    def match(consumer: Any, index: DefUseIndex) -> Any:
        if consumer not in is_in_scan:
            return None
        storing = _list_storing_equations(consumer, index)
        if not storing:
            return None
        chains = [_find_chain(operand, index, calls) or [] for operand in storing[0].invars]
        if not any(chains):
            return None
        equations = {*storing, *(equation for chain in chains for equation in chain)}
        # A broadcast operand would otherwise be stored at its full size.
        operands = [v for equation in equations for v in equation.invars]
        equations.update(*(_find_expansion(v, index) for v in operands))
        ordered = sorted(
            equations, key=lambda equation: index.get_producer_index(equation.outvars[0])
        )
        operands = (v for equation in ordered for v in equation.invars if not is_literal(v))
        invars = list(dict.fromkeys(v for v in operands if index.get_producer(v) not in equations))
        body = JaxprView(invars, ordered, consumer.outvars)
        return Recomputation(body, is_in_scan[consumer], _find_biases(ordered, index))

    return outline_matches(jaxpr, match)


def _iter_equations(jaxpr: JaxprView, *, is_in_scan: bool) -> Iterator[tuple[Any, bool]]:
    """Yields the equations whose residuals neither a user's checkpoint nor a rule decides."""
    for equation in jaxpr.equations:
        yield equation, is_in_scan
        if (name := equation.primitive_name) in ("jit", "call", "scan", "cond", "shard_map"):
            for subjaxpr in equation.subjaxprs:
                yield from _iter_equations(subjaxpr, is_in_scan=is_in_scan or name == "scan")


def _list_storing_equations(last: Any, index: DefUseIndex) -> list[Any]:
    """Returns the equations of the consumer that ends at `last`, or [] if none ends there."""
    name = _get_primitive_name(last)
    if name == "gather":
        # A checkpoint materialises its cotangent, so it must end at the gather's small result.
        source = index.get_producer(last.invars[0])
        is_log_softmax = isinstance(source, ActivationCall) and source.function == "log_softmax"
        return [source, last] if is_log_softmax else []
    # A product with a constant factor stores nothing.
    is_gating = name == "mul" and len(_list_full_operands(last, index)) > 1
    return [last] if is_gating or name in primitives.PRODUCTS else []


def _find_biases(equations: Iterable[Any], index: DefUseIndex) -> set[Atom]:
    sums = (e for e in equations if e.primitive_name == "add" and _has_one_input(e, index))
    return {
        v
        for e in sums
        for v in e.invars
        if not is_literal(v) and index.is_broadcast(v, e.outvars[0])
    }


def _find_chain(
    atom: Atom,
    index: DefUseIndex,
    calls: Collection[ActivationCall],
    later_atoms: tuple[Atom, ...] = (),
) -> list[Any] | None:
    """Returns the cheap equations to recompute for `atom`, or None if none of `calls` gives it.

    The list is empty if the call itself needs no recomputation, so that only the equations after it
    are recomputed. `later_atoms` are the values of the chain that follow `atom`.
    """
    equation, atoms = index.get_producer(atom), (atom, *later_atoms)
    if equation in calls:
        is_shared = not all(map(index.is_used_once, atoms))
        return _find_call_chain(equation, index, calls, is_shared=is_shared)
    if not isinstance(equation, Equation) or not is_float(atom) or len(atoms) > _MAX_CHAIN_LENGTH:
        return None
    if _is_activation_wrapper(equation, calls):
        return [equation]
    name = _get_primitive_name(equation)
    if name in _LAYOUTS | _COPIES:
        operands = equation.invars
    elif name in _SCALINGS or _has_one_input(equation, index):
        operands = _list_full_operands(equation, index)
    else:
        return None
    chains = [_find_chain(operand, index, calls, atoms) for operand in operands]
    if all(chain is None for chain in chains):
        return None
    return [equation, *(inner for chain in chains for inner in chain or ())]


def _is_activation_wrapper(equation: Equation, calls: Collection[ActivationCall]) -> bool:
    """Returns True for a `jit` of only cheap operations and `calls`, as `glu` is."""
    if equation.primitive_name != "jit" or not is_plain_jit(equation) or len(equation.outvars) > 1:
        return False
    inner = list(iter_equations([equation]))
    others = [e for e in inner if e not in calls or e.kind not in ("elementwise", "gated")]
    return len(others) < len(inner) and all(e.primitive_name in _CHEAP for e in others)


def _find_call_chain(
    call: ActivationCall, index: DefUseIndex, calls: Collection[ActivationCall], *, is_shared: bool
) -> list[Any] | None:
    """Returns the call and the equations before it, if recomputing them drops a residual.

    If `is_shared`, its result has other users, so a copy of the call stays outside the checkpoint.
    """
    preceding = _find_preceding_equations(call.invars[0], index)
    inputs = (v for equation in preceding for v in _list_full_operands(equation, index))
    if is_shared and all(map(index.is_used_once, inputs)):
        preceding = []  # That copy stores the call's input, and nothing stores an earlier value.
    chain = [call, *preceding]
    if call.function != "softmax":
        return chain if call.kind in ("elementwise", "gated") else None
    # The logits can come from an activation too, such as a soft cap.
    elementwise_calls = {other for other in calls if other.kind == "elementwise"}
    if capping := _find_chain(call.invars[0], index, elementwise_calls):
        return [call, *capping]
    # A float32 softmax has its output as its only residual, so only what follows is recomputed.
    return chain if any(map(_is_narrow_float, chain[-1].invars)) else []


def is_narrow_softmax(call: ActivationCall) -> bool:
    """Returns True for a softmax whose residual is its input in jact and its output in `jax.nn`."""
    return call.function == "softmax" and _is_narrow_float(call.outvars[0])


def _get_primitive_name(equation: Any) -> str:
    is_jitted = isinstance(equation, Equation) and equation.name in _JITTED
    return (
        _JITTED[equation.name] if is_jitted and is_plain_jit(equation) else equation.primitive_name
    )


def _is_narrow_float(atom: Atom) -> bool:
    return is_float(atom) and atom.aval.dtype.itemsize < 4


def _find_expansion(atom: Atom, index: DefUseIndex) -> list[Equation]:
    """Returns the equations that compute `atom` from smaller arrays alone, if there are any.

    One example is a layer normalisation's factor: a number for each row times one for each column.
    """
    equation = index.get_producer(atom)
    if not isinstance(equation, Equation):
        return []
    if equation.primitive_name == "broadcast_in_dim":
        return [equation] if index.is_broadcast(atom, atom) else []
    is_outer = equation.primitive_name in _AFFINE and all(
        index.is_broadcast(v, atom) for v in equation.invars
    )
    if not is_outer:
        return []
    return [equation, *(inner for v in equation.invars for inner in _find_expansion(v, index))]


def _find_preceding_equations(x: Atom, index: DefUseIndex) -> list[Equation]:
    """Returns the affine equations before an activation, such as those of a normalisation.

    The normalisation stores its own input, so recomputing x from that input saves x too. The
    result starts at the earliest value that has the narrowest dtype.
    """
    equations, kept_count, itemsize = [], 0, x.aval.dtype.itemsize
    while isinstance(equation := index.get_producer(x), Equation) and _has_one_input(
        equation, index
    ):
        equations.append(equation)
        (x,) = _list_full_operands(equation, index)
        if not is_float(x):
            break
        if x.aval.dtype.itemsize <= itemsize:
            kept_count, itemsize = len(equations), x.aval.dtype.itemsize
    return equations[:kept_count]


def _has_one_input(equation: Equation, index: DefUseIndex) -> bool:
    """Returns True for a layout change or an affine operation with one full-size operand."""
    is_cheap = equation.primitive_name in _LAYOUTS | _AFFINE
    return is_cheap and len(_list_full_operands(equation, index)) == 1


def _list_full_operands(equation: Equation, index: DefUseIndex) -> list[Atom]:
    operands = (v for v in equation.invars if not index.is_broadcast(v, equation.outvars[0]))
    return [v for v in dict.fromkeys(operands) if not _find_expansion(v, index)]
