"""The output of the slow example scripts, recorded in examples.json for the guides to show.

`python -m tools.site.examples` reruns every script, or those named on the command line.
"""

import json
import subprocess
import sys
from typing import NamedTuple

from .. import RECORDS
from . import ROOT, markup
from .errors import describe_current_platform

FILE = RECORDS / "examples.json"
_FIGURE_DIRECTORY = "docs/assets/diagnostics"
_EXAMPLES_EXTRA = '".[examples]"'
LANGUAGE_MODEL_PACKAGES = f"{_EXAMPLES_EXTRA} torch transformers"


class Example(NamedTuple):
    """One example script.

    Attributes:
        arguments: The arguments of `python` that run it.
        figure_arguments: Further arguments that save its figures into the docs.
        packages: The arguments of `pip install` that install what it imports.
    """

    arguments: str
    figure_arguments: str = ""
    packages: str = _EXAMPLES_EXTRA


EXAMPLES = {
    "gpt2": Example("examples/gpt2.py", packages=LANGUAGE_MODEL_PACKAGES),
    "learnable": Example("examples/learnable.py", "--figures docs/assets/learnable"),
    "searched_activations": Example("examples/searched_activations.py"),
    "training_memory": Example("examples/training_memory.py"),
    "dqn": Example("examples/diagnostics/dqn.py"),
    **{
        name: Example(f"examples/diagnostics/{name}.py", _FIGURE_DIRECTORY)
        for name in ("continual", "dying_relu", "lenet", "vanishing_gradients")
    },
    **{
        f"{model}_report": Example(
            f"-m examples.diagnostics.language_model {model}", packages=LANGUAGE_MODEL_PACKAGES
        )
        for model in ("gpt2", "smollm2")
    },
}


def describe_command(arguments: str, packages: str) -> str:
    """Returns a Markdown sentence that tells the reader how to run an example script."""
    return (
        f"To reproduce this, run `pip install {packages}` and then `python {arguments}` "
        "in a clone of jact."
    )


def render_output(name: str) -> str:
    example, record = EXAMPLES[name], json.loads(FILE.read_text("utf-8"))[name]
    stdout = "\n".join(record["lines"])
    command = describe_command(example.arguments, example.packages)
    return markup.join_blocks(
        stdout if stdout.startswith("|") else markup.render_output(stdout),
        markup.render_note(f"Recorded with {markup.escape_text(record['platform'])}. {command}"),
    )


def record_outputs(names: list[str]) -> None:
    if unknown := sorted(set(names) - set(EXAMPLES)):
        sys.exit(f"Unknown examples: {', '.join(unknown)}. Choose from {', '.join(EXAMPLES)}.")
    records = json.loads(FILE.read_text("utf-8"))
    for name in names or EXAMPLES:
        example = EXAMPLES[name]
        command = [sys.executable, *example.arguments.split(), *example.figure_arguments.split()]
        lines = subprocess.check_output(command, cwd=ROOT, encoding="utf-8").splitlines()
        records[name] = {"platform": describe_current_platform(), "lines": lines}
    FILE.write_text(json.dumps(records, indent=1, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    record_outputs(sys.argv[1:])
