"""Looks an activation up by the name that some framework gives it.

The tables load on first use, which keeps `import jact` fast.
"""

from collections.abc import Callable
from typing import Any

from jax import Array


def get(name: str, convention: str = "jax", **parameters: Any) -> Callable[..., Array]:
    """Returns a framework's activation by name, with that framework's defaults and kink gradients.

    The result hashes and compares by value and pickles, so it is safe as a static field.
    If the name denotes one of jact's functions at its defaults, that function itself is returned.

    Args:
        name: The name, for example from a model's configuration. Letter case, spaces,
            hyphens and underscores do not matter, except between Keras's layer
            `LeakyReLU` and its function `leaky_relu`. It may include the framework's
            module, as in "nn.GELU".
        convention: "jax", "huggingface", "torch", "timm", "keras", "tensorflow" or "onnx".
        **parameters: Overrides of the framework's defaults, under jact's parameter names.

    Raises:
        ValueError: The convention is unknown, or the name is unknown or ambiguous there.
        TypeError: The function has no such parameter, or the framework stores it in a form
            that makes its meaning ambiguous. The message gives the conversion.

    Examples:
        >>> jact.get("gelu", convention="torch")
        gelu(approximate=False)
        >>> print(jact.get("LeakyReLU", convention="keras")(jnp.array([-2.0, 2.0])))
        [-0.6  2. ]
        >>> jact.get("gelu_new", convention="huggingface") is jact.gelu
        True
    """
    from ._conventions import lookup

    return lookup.resolve_name(name, convention, parameters)


def names(convention: str = "jax") -> list[str]:
    """Lists the names that `get` knows in a convention, as the framework spells them.

    Args:
        convention: "jax", "huggingface", "torch", "timm", "keras", "tensorflow" or "onnx".

    Examples:
        >>> jact.names("tensorflow")[:4]
        ['crelu', 'elu', 'gelu', 'leaky_relu']
    """
    from ._conventions import lookup

    return lookup.list_spellings(convention)
