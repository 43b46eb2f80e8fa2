"""The error message for a name that a convention lacks."""

import difflib
import re

from .bound import Bound, get_function_name, unbind
from .tables import CONVENTIONS, fold_name

# Names that no convention resolves, with the call that computes each.
_EQUIVALENTS = {
    "bilinear": "jact.gated(jact.identity, gate, value)",
    "clipped_swiglu swiglu_clamp swiglu_clamped": "jact.clamped_swiglu(gate, value)",
    "fatrelu": 'jact.gated(jact.get("thresholded_relu", theta=threshold), gate, value)',
    "gelu_erf gelu_exact exact_gelu": "jact.gelu(x, approximate=False)",
    "gelu_sigmoid sigmoid_gelu": "jact.quick_gelu(x)",
    "h_sigmoid": "jact.hard_sigmoid(x)",
    "h_swish": "jact.hard_silu(x)",
    "jump_relu": "jact.thresholded_relu(x, theta)",
    "l_relu": "jact.leaky_relu(x, negative_slope)",
    "relu^2 relu**2 sq_relu square_relu": "jact.relu2(x)",
    "silu_and_mul": 'jact.swiglu(*jact.split_gate(x, "gate_first"))',
    "sin siren": "jact.sine(x, omega)",
    "snake_beta": (
        "jact.snake(x, alpha, beta). Transformers stores the logarithms of both, with channels "
        "on axis 1, so pass jnp.exp(alpha)[:, None] and jnp.exp(beta)[:, None]"
    ),
    "ssp": "jact.shifted_softplus(x)",
}


def describe_unknown_name(name: str, convention: str) -> str:
    return " ".join(
        [
            f"get: convention {convention!r} has no activation {name!r:.60}.",
            *(_describe_equivalent(name, convention) or _describe_nearest(name, convention)),
            f"jact.names({convention!r}) lists every name.",
        ]
    )


def _describe_equivalent(name: str, convention: str) -> list[str]:
    """Returns the sentences that give the function with this name, if jact has it."""
    matches = {key: table.match_spellings(name) for key, table in CONVENTIONS.items()}
    if conventions := [key for key, spellings in matches.items() if spellings]:
        sentence = f"It is known to convention={' or '.join(map(repr, conventions))}."
        function, *others = {CONVENTIONS[key].meanings[matches[key][0]] for key in conventions}
        if not others and unbind(function)[0] in CONVENTIONS["jax"].meanings.values():
            call = repr(function) if isinstance(function, Bound) else get_function_name(function)
            return [sentence, f"Its function is jact.{call}."]
        return [sentence]
    for spellings, call in _EQUIVALENTS.items():
        if fold_name(name) in map(fold_name, spellings.split()):
            return [f"Use {call}."]
    gate = re.sub(r"^gated[-_]", "", name)
    if gate != name and CONVENTIONS[convention].match_spellings(gate):
        return [f"Use jact.gated(jact.get({gate!r}, {convention!r}), gate, value)."]
    return []


def _describe_nearest(name: str, convention: str) -> list[str]:
    """Searches every convention, since another may have the name that was misspelled."""
    tables = [*CONVENTIONS.values(), CONVENTIONS[convention]]
    spellings = {fold_name(spelling): spelling for table in tables for spelling in table.meanings}
    nearest = [spellings[key] for key in difflib.get_close_matches(fold_name(name), spellings)]
    if not nearest:
        return []
    known = CONVENTIONS[convention].meanings
    if nearest[0] not in known:
        return [
            f"The nearest name is {nearest[0]!r}.",
            *_describe_equivalent(nearest[0], convention),
        ]
    names = ", ".join(repr(spelling) for spelling in nearest if spelling in known)
    return [f"If it is misspelled, the nearest names are {names}."]
