"""Generates the index from function names and aliases to pages, for the search box."""

import json
import re

from jact._conventions.bound import get_function_name
from jact._conventions.tables import CONVENTIONS
from jact._core.registry import ACTIVATIONS, ALIASES


def normalise_name(name: str) -> str:
    """Must match `normaliseName` in docs/assets/spelling.js."""
    return re.sub(r"[\s_-]", "", name.lower())


def generate_script(summaries: dict[str, str]) -> dict[str, str]:
    """Returns the JavaScript module of spellings and summaries, by its path in the site."""
    entries = (item for table in CONVENTIONS.values() for item in table.meanings.items())
    foreign = {spelling: get_function_name(function) for spelling, function in entries}
    # jact's own names come last, so that they take precedence.
    pairs = [*foreign.items(), *ALIASES.items(), *((name, name) for name in ACTIVATIONS)]
    spellings = {normalise_name(spelling): name for spelling, name in pairs if name in ACTIVATIONS}
    plain_summaries = {name: summary.replace("`", "") for name, summary in summaries.items()}
    content = json.dumps({"spellings": spellings, "summaries": plain_summaries})
    return {"assets/names.js": f"export default {content};\n"}
