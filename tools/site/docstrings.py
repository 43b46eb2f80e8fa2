"""Parses an activation's docstring into sections, and raises if one is missing."""

import inspect
import re
import textwrap
from collections.abc import Callable

_REQUIRED_SECTIONS = (
    "Formula",
    "Derivative",
    "Pros",
    "Cons",
    "Use",
    "Args",
    "References",
    "Examples",
)


def parse_sections(function: Callable) -> dict[str, str]:
    """Returns each section's text by title, with the opening lines as "Summary"."""
    summary, *titles_and_bodies = re.split(
        r"^(\w+):\n", inspect.getdoc(function) or "", flags=re.MULTILINE
    )
    bodies = (textwrap.dedent(body).strip() for body in titles_and_bodies[1::2])
    sections = {
        "Summary": " ".join(summary.split()),
        **dict(zip(titles_and_bodies[::2], bodies, strict=True)),
    }

    parameters = inspect.signature(function).parameters
    required = ["Summary", *_REQUIRED_SECTIONS, *(["Kinks"] if "kink_grad" in parameters else [])]
    missing = [title for title in required if not sections.get(title)]
    documented = parse_arguments(sections.get("Args", ""))
    missing += [f"the argument {name}" for name in parameters if name not in documented]
    if missing:
        raise ValueError(f"The docstring of {function.__name__} is missing: {', '.join(missing)}.")
    return sections


def parse_arguments(section: str) -> dict[str, str]:
    entries = re.findall(r"^(\w+): (.*(?:\n +.*)*)", section, flags=re.MULTILINE)
    return {name: " ".join(description.split()) for name, description in entries}


def prepend_imports(example: str) -> str:
    """Prepends the imports that a doctest needs to run when it is copied."""
    imports = {"jax.": "import jax", "jnp.": "import jax.numpy as jnp", "jact.": "import jact"}
    return (
        "".join(f">>> {line}\n" for prefix, line in imports.items() if prefix in example) + example
    )


def format_signature(function: Callable) -> str:
    """Returns the signature with its defaults and without annotations."""
    parameters = inspect.signature(function).parameters.values()
    unannotated = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return f"jact.{function.__name__}{unannotated}"
