"""Builds every generated file of the site. Nothing here depends on MkDocs."""

import functools
import re

import jax

from jact._core.registry import ACTIVATIONS, ALIASES

from . import (
    DOCS,
    conventions,
    error_tables,
    examples,
    explorer,
    function_page,
    install,
    names,
    overview,
    performance,
    snippets,
    workers,
)

# Renderers for `<!-- generated: part -->` or `<!-- generated: part argument -->`.
_PARTS = {
    "options": overview.render_options,
    "install": install.render_instructions,
    "install_extra": install.render_command,
    "every_name": conventions.render_name_table,
    "example": examples.render_output,
    "worst_errors": error_tables.render_worst_errors,
    "errors_against_jax_nn": error_tables.render_jax_nn_comparison,
    "logit_errors": error_tables.render_logit_errors,
    **performance.PARTS,
}
_PLACEHOLDER = re.compile(r"(?<!`)<!-- generated: ([\w ]+) -->")
# Without an icon, a browser requests /favicon.ico from the host's root, outside the site.
_REDIRECT = """<!doctype html><meta charset="utf-8"><title>{name}</title>
<link rel="icon" href="../../assets/logo.svg">
<meta http-equiv="refresh" content="0; url=../{name}/"><a href="../{name}/">{name}</a>"""


def read_source_pages() -> dict[str, str]:
    paths = sorted(DOCS.rglob("*.md"))
    return {path.relative_to(DOCS).as_posix(): path.read_text("utf-8") for path in paths}


def generate_files() -> dict[str, str]:
    """Returns the text of each generated file and rendered page, by its path in the site."""
    pages = read_source_pages()
    # Guides are scheduled first, because one can take as long as ten function pages.
    guides = [(snippets.run_page, *page) for page in pages.items() if snippets.has_markers(page[1])]
    file_jobs = [*guides, (explorer.generate_script,)]
    function_jobs = [(_build_function_page, name) for name in ACTIVATIONS]
    results = workers.run_jobs(file_jobs + function_jobs)
    function_pages = {page.name: page for page in results[len(file_jobs) :]}

    files = {f"functions/{a}/index.html": _REDIRECT.format(name=n) for a, n in ALIASES.items()}
    files |= names.generate_script({name: page.summary for name, page in function_pages.items()})
    for job_files in results[: len(file_jobs)] + [page.files for page in function_pages.values()]:
        files |= job_files
    parts = _PARTS | {
        "gallery": functools.partial(overview.render_gallery, function_pages),
        "comparison": functools.partial(overview.render_comparison, function_pages),
    }

    def fill_placeholder(placeholder: re.Match) -> str:
        part, *arguments = placeholder[1].split()
        return parts[part](*arguments)

    for page, markdown in pages.items():
        files[page] = _PLACEHOLDER.sub(fill_placeholder, files.get(page, markdown))
    return files


def _build_function_page(name: str) -> function_page.FunctionPage:
    # Each program runs on a few thousand points, so optimising it costs more than it saves.
    jax.config.update("jax_disable_most_optimizations", True)
    return function_page.build_page(name)
