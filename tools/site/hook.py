"""The MkDocs hook, which hands the generator's files and navigation to MkDocs."""

import sys
from html import escape
from pathlib import Path

from mkdocs.structure.files import File

# MkDocs loads this file by its path, and restores `sys.path` afterwards.
sys.path.insert(0, str(Path(__file__).parents[2]))

from tools.site import install, line_breaks, mathml, overview, site


def on_config(config):
    functions = next(entry["Functions"] for entry in config.nav if "Functions" in entry)
    for title, names in overview.group_by_family().items():
        functions.append({title: [{name: f"functions/{name}.md"} for name in names]})
    if url := install.get_repository_url():
        config.copyright = f'<a href="{escape(url)}">Source and issues</a> · MIT licence'


def on_files(files, config):
    for path, content in site.generate_files().items():
        if source_file := files.get_file_from_path(path):
            source_file.content_string = content
        else:
            files.append(File.generated(config, path, content=content))


def on_page_content(html, **_):
    return line_breaks.prevent_number_breaks(mathml.typeset_math(html))
