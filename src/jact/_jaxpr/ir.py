"""Views of jaxprs and equations that are the same on every supported version of JAX."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from . import primitives
from .closures import Reference, iter_references

# A variable or a literal. Either has an `aval`.
type Atom = Any

_PRIMITIVE_ALIASES = {
    **dict.fromkeys(("closed_call", "core_call", "eval_jaxpr"), "call"),
    **dict.fromkeys(("remat2", "checkpoint", "RematTraced"), "checkpoint"),
    **dict.fromkeys(("custom_jvp_call", "CustomJVPTraced"), "custom_rule"),
    **dict.fromkeys(("custom_vjp_call", "CustomVJPTraced"), "custom_rule"),
    "CheckpointName": "name",
}
_DIFFERENTIATED_SCOPE = re.compile(r"\b(jvp|transpose)\(")
_64_BIT_DTYPES = frozenset(map(np.dtype, ("float64", "int64", "uint64", "complex128")))


@dataclass(frozen=True, eq=False)
class JaxprView:
    """A jaxpr.

    Attributes:
        function: The name of the function that it was traced from.
        file: That function's source file.
        captures: The references that custom rules hold to each variable's tracer.
    """

    invars: Sequence[Atom]
    equations: Sequence[Any]
    outvars: Sequence[Atom]
    constants: Mapping[Atom, Any] = field(default_factory=dict)
    function: str = ""
    file: str = ""
    captures: Mapping[Atom, Sequence[Reference]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Equation:
    """An equation and its subjaxprs. Those of a `while` are its condition, then its body.

    Attributes:
        uid: Identifies this occurrence of the equation. Outlined copies share it.
    """

    primitive_name: str
    invars: Sequence[Atom]
    outvars: Sequence[Atom]
    subjaxprs: Sequence[JaxprView]
    _primitive: str
    _params: Mapping[str, Any]
    _eqn: JaxprEqn
    uid: object = field(default_factory=object)

    @property
    def name(self) -> str:
        """The name of a `jit`, or the name that `checkpoint_name` gives."""
        return self._params["name"] if self.primitive_name in ("jit", "name") else ""

    @property
    def scope(self) -> str:
        """The named scopes and the transformations that it was traced under."""
        return str(self._eqn.source_info.name_stack)

    @functools.cached_property
    def is_differentiated(self) -> bool:
        return bool(_DIFFERENTIATED_SCOPE.search(self.scope))

    @property
    def needs_reverse_mode(self) -> bool:
        return self._primitive in ("custom_vjp_call", "CustomVJPTraced")

    @property
    def has_effects(self) -> bool:
        return bool(self._eqn.effects)

    @property
    def exponent(self) -> int:
        return self._params["y"]

    @property
    def value_params(self) -> dict[str, Any]:
        """The parameters of a first-order primitive, without those that only set a sharding."""
        return {key: value for key, value in self._params.items() if not key.endswith("sharding")}

    def iter_rule_references(self) -> Iterator[tuple[Any, Reference]]:
        """Yields the objects that a custom rule's Python functions close over."""
        return iter_references(self._params)

    def find_rule_code(self, files: Collection[str]) -> frozenset[CodeType]:
        """Returns the code of each function in `files` that is part of a custom rule."""
        functions = (f for f, _ in self.iter_rule_references() if isinstance(f, FunctionType))
        return frozenset(f.__code__ for f in functions if f.__code__.co_filename in files)

    def list_callers(self, files: Collection[str]) -> list[str]:
        """Returns the functions in `files` on the equation's traceback, innermost first."""
        frames = getattr(self._eqn.source_info.traceback, "frames", ())
        return [frame.function_name for frame in frames if frame.file_name in files]

    @contextlib.contextmanager
    def restore_context(self) -> Iterator[None]:
        """Restores the source line, the scope, the mesh and the x64 mode of the equation."""
        source = self._eqn.source_info
        scope = source_info_util.current_name_stack() + source.name_stack
        with (
            source_info_util.user_context(source.traceback, name_stack=scope),
            self._eqn.ctx.manager,
            enable_x64_for([*self.invars, *self.outvars]),
        ):
            yield

    def bind(self, operands: Sequence[Any]) -> list[Any]:
        """Binds the primitive with its own parameters, in its own context."""
        with self.restore_context():
            if self.primitive_name == "pvary":
                return [_bind_pvary(self._eqn.primitive, self._params["axes"], *operands)]
            return self.bind_with(operands)

    def bind_with(self, operands: Sequence[Any], **changed_params: Any) -> list[Any]:
        """Binds the primitive in the current context, with some parameters changed."""
        primitive = self._eqn.primitive
        params = primitive.get_bind_params({**self._eqn.params, **changed_params})
        results = primitive.bind(*operands, **params)
        return list(results) if primitive.multiple_results else [results]

    def bind_unsharded(self, operands: Sequence[Any]) -> list[Any]:
        """Binds an elementwise primitive to operands of another shape."""
        params = {key: None if key == "sharding" else value for key, value in self._params.items()}
        return [self._eqn.primitive.bind(*operands, **params)]

    def body(self) -> JaxprView | None:
        """Returns the one jaxpr that computes the results from the operands, if there is one."""
        if self.primitive_name == "jact_linear_map":
            return self._trace(self._params["function"])
        return self.subjaxprs[0] if self.primitive_name in primitives.CALLS else None

    def expand(self) -> Sequence[JaxprView] | None:
        """Returns the subjaxprs, or a `HiPrim`'s implementation. None if it has none to trace."""
        primitive = self._eqn.params.get("_prim")
        if primitive is None or self.subjaxprs:
            return self.subjaxprs
        try:
            with self.restore_context():
                return [self._trace(lambda *xs: primitive.expand(*primitive.in_tree.unflatten(xs)))]
        except (NotImplementedError, NameError):  # NameError is an unbound axis name.
            return None

    def _trace(self, function: Callable[..., Any]) -> JaxprView:
        return wrap_jaxpr(jax.make_jaxpr(function)(*(v.aval for v in self.invars)))


@functools.partial(jax.jit, static_argnums=(0, 1), inline=True)
def _bind_pvary(primitive: Any, axes: tuple[Any, ...], x: Any) -> Any:
    # `jax.numpy` binds `pvary` inside a `jit`, whose JVP accepts a tangent that already varies.
    missing = tuple(axis for axis in axes if axis not in jax.typeof(x).manual_axis_type.varying)
    return primitive.bind(x, axes=missing) if missing else x


def has_64_bit_type(atoms: Sequence[Atom]) -> bool:
    return any(getattr(atom.aval, "dtype", None) in _64_BIT_DTYPES for atom in atoms)


def enable_x64_for(atoms: Sequence[Atom]) -> contextlib.AbstractContextManager[Any]:
    """Enables x64 for 64-bit `atoms`. An equation does not record a local `enable_x64`."""
    if jax.config.jax_enable_x64 or not has_64_bit_type(atoms):
        return contextlib.nullcontext()
    return jax.enable_x64(True)


def wrap_jaxpr(jaxpr: Any) -> JaxprView:
    constants = dict(zip(jaxpr.constvars, jaxpr.consts, strict=True))
    function, _, location = (jaxpr.debug_info.func_src_info or "").partition(" at ")
    equations = [_wrap_equation(eqn) for eqn in jaxpr.eqns]
    file = location.rpartition(":")[0]
    return JaxprView(jaxpr.invars, equations, jaxpr.outvars, constants, function, file)


def _wrap_equation(eqn: JaxprEqn) -> Equation:
    primitive, params = eqn.primitive.name, eqn.params
    if primitive == "call_hi_primitive":
        # JAX's upgrade flags replace several primitives with `HiPrim` objects.
        primitive, params = type(params["_prim"]).__name__, params["_prim"].params
    keys = sorted(params, key=lambda key: key != "cond_jaxpr")
    subjaxprs = [wrap_jaxpr(jaxpr) for key in keys for jaxpr in list_jaxprs(params[key])]
    primitive_name = _PRIMITIVE_ALIASES.get(primitive, primitive)
    if primitive_name in primitives.CALLS and len(subjaxprs[0].invars) != len(eqn.invars):
        primitive_name = primitive
    return Equation(primitive_name, eqn.invars, eqn.outvars, subjaxprs, primitive, params, eqn)


def list_jaxprs(parameter: Any) -> list[Jaxpr]:
    if isinstance(parameter, tuple | list):
        return [jaxpr for item in parameter for jaxpr in list_jaxprs(item)]
    if isinstance(parameter, jax.stages.Traced):
        return [parameter.jaxpr]
    return [parameter] if isinstance(parameter, Jaxpr) else []


def is_literal(atom: Atom) -> bool:
    return isinstance(atom, Literal)


def is_zero(atom: Atom) -> bool:
    return is_literal(atom) and not np.any(atom.val)


def shape(atom: Atom) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())


def estimate_size(size: Any) -> int:
    """Returns a size that can be ordered. A symbolic size counts as larger than any other."""
    return sys.maxsize if is_symbolic_dim(size) else size


def is_float(atom: Atom) -> bool:
    return jnp.issubdtype(getattr(atom.aval, "dtype", bool), jnp.floating)


def _bind_equation(equation: Any, operands: list[Any]) -> Sequence[Any]:
    return equation.bind(operands)


def eval_jaxpr(
    jaxpr: JaxprView,
    operands: Sequence[Any],
    apply: Callable[[Any, list[Any]], Sequence[Any]] = _bind_equation,
    constant: Callable[[Atom, Any], Any] = lambda atom, value: value,
    env: MutableMapping[Atom, Any] | None = None,
) -> list[Any]:
    """Returns the results. `apply` evaluates an equation, and `env` receives each variable."""
    env = {} if env is None else env
    env.update((v, constant(v, value)) for v, value in jaxpr.constants.items())
    env.update(zip(jaxpr.invars, operands, strict=True))

    def read_atoms(atoms: Sequence[Atom]) -> list[Any]:
        return [constant(atom, atom.val) if is_literal(atom) else env[atom] for atom in atoms]

    for equation in jaxpr.equations:
        results = apply(equation, read_atoms(equation.invars))
        env.update(zip(equation.outvars, results, strict=True))
    return read_atoms(jaxpr.outvars)


def iter_equations(equations: Sequence[Any]) -> Iterator[Any]:
    """Yields the equations and those of their subjaxprs, in execution order."""
    for equation in equations:
        yield equation
        for jaxpr in equation.subjaxprs:
            yield from iter_equations(jaxpr.equations)
