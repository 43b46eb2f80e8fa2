"""Resolves a page's `pip install` commands, and runs scripts with only those packages."""

import functools
import importlib.metadata
import os
import re
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools.site import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))

# Hides the modules in argv[2:] from the import system, then runs the script argv[1].
_LAUNCHER = """
import runpy, sys
from importlib.machinery import PathFinder

script, *hidden = sys.argv[1:]

class RestrictedFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in hidden else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = RestrictedFinder
runpy.run_path(script, run_name="__main__")
"""


def parse_install_commands(markdown: str) -> list[str]:
    """Returns the requirements in the `pip install` commands of `markdown`."""
    commands = re.findall(r"pip install ([^`\n]+)", markdown)
    arguments = (shlex.split(re.sub(r"--group \S+|-e ", "", command)) for command in commands)
    requirements = [re.sub(r"^\.", "jact", argument) for words in arguments for argument in words]
    return requirements + [f"jact[{e}]" for e in re.findall(r"install_extra (\w+)", markdown)]


@functools.cache
def _list_dependencies(distribution: str, extra: str) -> list[Requirement]:
    if distribution == "jact":
        project = PROJECT["project"]
        lines = project["optional-dependencies"][extra] if extra else project["dependencies"]
    else:
        try:
            lines = importlib.metadata.requires(distribution) or []
        except importlib.metadata.PackageNotFoundError:
            # Its dependencies are unknown, so a script that needs one of them fails the test.
            lines = []
    requirements = map(Requirement, lines)
    return [r for r in requirements if not r.marker or r.marker.evaluate({"extra": extra})]


def resolve_distributions(requirements: Iterable[str]) -> set[str]:
    """Returns the distributions that installing jact and `requirements` would provide."""
    pending, visited = [Requirement(text) for text in ("jact", *requirements)], set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        for key in {(name, extra) for extra in ("", *requirement.extras)} - visited:
            visited.add(key)
            pending += _list_dependencies(*key)
    return {name for name, _ in visited}


@functools.cache
def get_module_providers() -> dict[str, set[str]]:
    """Returns the installed distributions that provide each top-level module."""
    providers = importlib.metadata.packages_distributions()
    return {module: set(map(canonicalize_name, names)) for module, names in providers.items()}


def run_isolated(
    source: str, requirements: Iterable[str], directory: Path
) -> subprocess.CompletedProcess:
    """Runs `source` with only jact, `requirements` and their dependencies importable."""
    allowed = resolve_distributions(requirements)
    hidden = [module for module, names in get_module_providers().items() if not names & allowed]
    script = directory / "script.py"
    script.write_text(source, "utf-8")
    return subprocess.run(
        [sys.executable, "-c", _LAUNCHER, script, *hidden],
        cwd=directory,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
