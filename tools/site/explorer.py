"""The explorer's data: the parameters and the lowered program of each elementwise function."""

import json
from functools import partial

import jax

from jact._core.registry import ACTIVATIONS, ALIASES

from . import stablehlo, views


def generate_script() -> dict[str, str]:
    """Returns the JavaScript module that describes every function, by its path in the site."""
    names = (name for name, activation in ACTIVATIONS.items() if activation.kind == "elementwise")
    content = json.dumps({name: _describe_function(name) for name in names}, separators=(",", ":"))
    return {"assets/explorer/functions.js": f"export default {content};\n"}


def _describe_function(name: str) -> dict:
    """Returns a function's parameters, and one program for each value of a boolean parameter."""
    sweeps = views.get_sweeps(name)
    flags = {key: values[0] for key, values in sweeps.items() if isinstance(values[0], bool)}
    numeric_names = [key for key in sweeps if key not in flags]
    variants = [flags, *(flags | {key: not default} for key, default in flags.items())]
    return {
        "aliases": [alias for alias, target in ALIASES.items() if target == name],
        "domain": views.get_domain(name),
        "parameters": {key: _describe_parameter(name, key, sweeps[key]) for key in sweeps},
        "variants": [
            {"flags": variant, **_lower_function(name, numeric_names, variant)}
            for variant in variants
        ],
    }


def _describe_parameter(name: str, parameter: str, sweep: tuple) -> dict:
    description = {"default": sweep[0]}
    if not isinstance(sweep[0], bool):
        numbers = [value for value in sweep if value is not None]
        description |= {"min": min(numbers), "max": max(numbers)}
    if sweep[0] is None:
        description["tiedTo"] = views.TIED_PARAMETERS[name, parameter]
    return description


def _lower_function(name: str, numeric_names: list[str], flags: dict[str, bool]) -> dict:
    """Lowers `(x, *numeric parameters) -> (value, derivative, *kink positions)`."""

    def compute_outputs(x, *values):
        parameters = dict(zip(numeric_names, values, strict=True))
        function = partial(ACTIVATIONS[name].function, **flags, **parameters)
        return *jax.value_and_grad(function)(x), *views.get_kink_positions(name, **parameters)

    return stablehlo.lower_to_instructions(compute_outputs, 1 + len(numeric_names))
