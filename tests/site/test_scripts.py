"""The code of every page runs with only the packages that the page says to install."""

import ast
import html
import re
import sys
import textwrap
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from tools.site import ROOT, snippets
from tools.site.site import read_source_pages

from . import requirements

_TAB = re.compile(r'^=== "(.*)"\n((?:\n| {4}.*\n)*)', re.MULTILINE)
# Transformers is not installed with the site's tools, so its metadata cannot list these.
_TRANSFORMERS_DEPENDENCIES = {"huggingface-hub", "safetensors", "tokenizers"}


def collect_scripts() -> dict[str, tuple[str, list[str]]]:
    """Returns the source and the declared requirements of each page, and of each tab by itself."""
    scripts = {}
    for page, markdown in read_source_pages().items():
        sections = {page: _TAB.sub("", markdown)}
        for index, (title, body) in enumerate(_TAB.findall(markdown), 1):
            sections[f"{page}, tab {index}, {title}"] = textwrap.dedent(body)
        for name, text in sections.items():
            if blocks := list(snippets.iter_python_blocks(text)):
                source = "\n".join(textwrap.dedent(block["source"]) for block in blocks)
                declared = requirements.parse_install_commands(text[: blocks[0].start()])
                scripts[name] = source, declared
    return scripts


SCRIPTS = collect_scripts()


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_runs_with_only_the_declared_packages(name, tmp_path):
    process = requirements.run_isolated(*SCRIPTS[name], tmp_path)
    assert process.returncode == 0, process.stderr


def test_an_undeclared_package_cannot_be_imported(tmp_path):
    process = requirements.run_isolated("import rich\nimport sklearn", ["rich"], tmp_path)
    assert process.stderr.endswith("No module named 'sklearn'\n")


def find_third_party_imports(script: Path, visited: set[Path]) -> set[str]:
    """Returns the packages that `script` imports, directly or through other example files."""
    visited.add(script)
    modules = set()
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module:
            modules.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            modules.update(alias.name.partition(".")[0] for alias in node.names)
    local_files = {path.stem: path for path in (ROOT / "examples").rglob("*.py")}
    packages = modules - local_files.keys() - sys.stdlib_module_names
    for path in {local_files[module] for module in modules & local_files.keys()} - visited:
        packages |= find_third_party_imports(path, visited)
    return packages


def test_each_example_command_is_next_to_an_install_command_for_its_imports(site):
    missing = {}
    for page in site.rglob("index.html"):
        for paragraph in re.findall(r"<p[ >].*?</p>", page.read_text("utf-8"), re.DOTALL):
            text = html.unescape(re.sub(r"</?code>", "`", paragraph))
            for module in re.findall(r"python (?:-m )?(examples[\w./]+)", text):
                script = ROOT / f"{module.removesuffix('.py').replace('.', '/')}.py"
                available = requirements.resolve_distributions(
                    requirements.parse_install_commands(text)
                )
                available |= _TRANSFORMERS_DEPENDENCIES if "transformers" in available else set()
                providers = requirements.get_module_providers()
                missing[page.parent.name, module, text] = [
                    package
                    for package in find_third_party_imports(script, set())
                    if not providers.get(package, {canonicalize_name(package)}) & available
                ]
    assert {"diagnostics", "reviving"} <= {page for page, _, _ in missing}
    assert {key[:2]: packages for key, packages in missing.items() if packages} == {}
