"""Arguments that a framework names or stores in another form than jact takes them."""

from collections.abc import Mapping
from typing import Any

from .variants import XIELU_CONVERSION

_TORCH_NAMES = {
    "dim": "axis",
    "init": "negative_slope",
    "lambd": "threshold",
    "max_val": "high",
    "min_val": "low",
    "tau": "temperature",
    "weight": "negative_slope",
}

# For each convention, jact's names for an argument. A function takes at most one of them.
_JACT_NAMES = {
    "torch": _TORCH_NAMES,
    "timm": _TORCH_NAMES,
    "huggingface": {
        **_TORCH_NAMES,
        "activation_situ_beta": "gate_cap",
        "activation_situ_linear_beta": "value_cap",
        "gegelu_limit": "limit",
        "swiglu_alpha": "alpha",
        "swiglu_limit": "limit",
    },
    "keras": {"alpha": "negative_slope", "default_value": "value", "mask": "where"},
    "tensorflow": {"alpha": "negative_slope"},
    "onnx": {
        "alpha": "negative_slope slope theta beta",
        "beta": "offset",
        "gamma": "scale",
        "lambd": "threshold",
        "slope": "negative_slope",
    },
}

_GELU_FORMS = {"none": False, "tanh": True}
_TORCH_SOFTPLUS_THRESHOLD = 20


def convert_arguments(convention: str, function_name: str, arguments: Mapping[str, Any]) -> dict:
    """Converts arguments that are in the framework's format, such as approximate="tanh"."""
    converted = dict(arguments)
    if convention in ("torch", "timm", "huggingface"):
        converted.pop("inplace", None)  # It does not change the result.
    form = converted.get("approximate")
    if convention != "jax" and isinstance(form, str | bytes):
        # ONNX stores a string attribute as bytes.
        converted["approximate"] = _GELU_FORMS.get(
            form.decode() if isinstance(form, bytes) else form, form
        )
    threshold = converted.get("threshold")
    is_default = isinstance(threshold, int | float) and threshold == _TORCH_SOFTPLUS_THRESHOLD
    if (convention, function_name) == ("torch", "softplus") and is_default:
        del converted["threshold"]
    if (convention, function_name) == ("huggingface", "xielu") and (
        converted.keys() & {"alpha_p", "alpha_n"}
    ):
        raise TypeError(f"get: {XIELU_CONVERSION}")
    return converted


def find_jact_name(convention: str, argument: str, accepted: list[str]) -> str | None:
    """Returns the one of the `accepted` parameters that a framework calls `argument`."""
    candidates = _JACT_NAMES.get(convention, {}).get(argument, "").split()
    return next((name for name in candidates if name in accepted), None)
