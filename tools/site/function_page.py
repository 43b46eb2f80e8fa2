"""The page of one function."""

import math
import re
from typing import NamedTuple

import numpy as np

import jact
from jact._conventions.tables import CONVENTIONS
from jact._core.registry import ACTIVATIONS, ALIASES
from tests.reference.cases import BY_ID

from . import conventions, docstrings, error_tables, facts, markup, plots, speed, views
from .counterparts import COUNTERPARTS
from .figures import PageFigures
from .markup import format_number


class FunctionPage(NamedTuple):
    """A function's files by their paths in the site, and its data for the overview pages."""

    name: str
    summary: str
    facts: facts.Facts | None
    thumbnail: str
    files: dict[str, str]


def build_page(name: str) -> FunctionPage:
    activation = ACTIVATIONS[name]
    doc = docstrings.parse_sections(activation.function)
    properties = None if activation.kind == "layout" else facts.compute_facts(name)
    page_figures = PageFigures(f"functions/{name}.md")
    figures, thumbnail = plots.render_plots(name, page_figures)
    aliases = [f"`jact.{alias}`" for alias, target in ALIASES.items() if target == name]
    sections = {
        "When to use it": _link_functions(name, _render_advice(doc)),
        "Kinks": _render_kinks(name, doc, properties),
        "Properties": _render_facts(name, properties) if properties else "",
        "Accuracy": error_tables.render_section(name),
        "Speed": speed.render_section(name),
        "Usage": _render_usage(activation.function, doc),
        "In other frameworks": _render_frameworks(name),
        "References": re.sub(r"https?://\S+[^\s.,)]", r"<\g<0>>", doc["References"]),
    }
    page = markup.join_blocks(
        f"# {name}",
        markup.render_div(
            "lead", doc["Summary"], f"Alias: {', '.join(aliases)}." if aliases else ""
        ),
        markup.render_div(
            "formulas", *(_render_card(title, doc[title]) for title in ("Formula", "Derivative"))
        ),
        figures,
        _render_caption(name, doc),
        *(markup.join_blocks(f"## {title}", body) for title, body in sections.items() if body),
    )
    files = {page_figures.page: page} | page_figures.files
    return FunctionPage(name, doc["Summary"], properties, thumbnail, files)


def _link_functions(name: str, text: str) -> str:
    """Returns `text` with a link on each other function that it names."""

    def render_link(code: re.Match) -> str:
        return f"[{code[0]}]({code[1]}.md)" if code[1] in ACTIVATIONS.keys() - {name} else code[0]

    return re.sub(r"`([^`]+)`", render_link, text)


def _render_card(title: str, body: str) -> str:
    return markup.render_div(f"card {title.lower()}", f"{title}\n{{ .label }}", body)


def _render_caption(name: str, doc: dict[str, str]) -> str:
    formulas = doc["Formula"] + doc["Derivative"]
    symbols = {
        r"\sigma(": r"$\sigma$ is the [sigmoid](sigmoid.md)." * (name != "sigmoid"),
        r"\Phi": r"$\Phi$ and $\varphi$ are the standard normal CDF and density.",
        r"\delta": r"$\delta_{ij}$ is 1 where $i = j$ and 0 elsewhere.",
    }
    parts = [_describe_symbols(name, doc)]
    parts += [meaning for symbol, meaning in symbols.items() if symbol in formulas and meaning]
    if re.search(r"\[[^][]*([<>=]|\\le)[^][]*\]", formulas):
        parts.append("A condition in square brackets is 1 where it holds and 0 elsewhere.")
    parts.append(views.describe_assumptions(name))
    if ACTIVATIONS[name].kind == "elementwise":
        parts.append(f"[Compare it in the explorer](../explorer.md?show={name}).")
    return markup.render_note(" ".join(filter(None, parts))) if any(parts) else ""


def _describe_symbols(name: str, doc: dict[str, str]) -> str:
    """Returns a sentence that maps the formula's symbols to parameters and their defaults."""
    arguments, clauses = docstrings.parse_arguments(doc["Args"]), []
    for parameter in views.get_sweeps(name):
        if symbol := re.search(r"\$[^$]+\$", arguments[parameter]):
            default = views.get_defaults(name)[parameter]
            default_text = views.format_parameter_value(name, parameter, default)
            if default is None:
                default_text = f"equal to `{default_text}`"
            value = "" if parameter in BY_ID[name].kwargs else f" ({default_text} by default)"
            clauses.append(f"{symbol[0]} is `{parameter}`{value}")
    return f"In the formula, {markup.join_with_and(clauses)}." if clauses else ""


def _render_advice(doc: dict[str, str]) -> str:
    pros_and_cons = markup.render_div(
        "advice", _render_card("Pros", doc["Pros"]), _render_card("Cons", doc["Cons"])
    )
    return markup.join_blocks(pros_and_cons, _render_card("Use", doc["Use"]))


def _render_kinks(name: str, doc: dict[str, str], properties: facts.Facts | None) -> str:
    if not (properties and properties.kinks):
        return doc.get("Kinks", "")
    header = ("x", "Value", "Left derivative", "Right derivative", "jax.grad")
    return markup.join_blocks(
        doc["Kinks"],
        views.describe_curve(name),
        markup.render_table(header, (map(format_number, kink) for kink in properties.kinks)),
        markup.render_note(
            "`kink_grad` changes [the gradient at a kink](../guides/gradient-at-zero.md)."
        ),
    )


_SMOOTHNESS = {
    "Jumps": "The value jumps",
    "C⁰": "C⁰: continuous, with a jump in the derivative",
    "C¹": "C¹: a continuous derivative, with a jump in the second derivative",
    "Smooth": "Smooth: the first two derivatives are continuous",
}


def _render_facts(name: str, properties: facts.Facts) -> str:
    rows = {"Range": properties.range} if facts.curve_covers_range(name) else {}
    if ACTIVATIONS[name].kind == "elementwise":
        rows |= _describe_curve(name, properties)
    rows["Smoothness"] = _SMOOTHNESS[properties.smoothness]
    table = markup.render_div("facts", markup.render_table(("", ""), rows.items()))
    return markup.join_blocks(views.describe_assumptions(name), table)


def _describe_curve(name: str, properties: facts.Facts) -> dict[str, str]:
    rows = _describe_limits(name, properties)
    rows["Saturates (derivative tends to 0)"] = properties.saturates
    rows["Monotonic"] = "Yes" if properties.monotonic else "No"
    if properties.minimum:
        rows["Monotonic"] += f": minimum at x ≈ {format_number(round(properties.minimum[0], 2))}"
    if not math.isnan(properties.mean):
        answer = "Yes" if properties.zero_centred else "No"
        mean = format_number(round(properties.mean, 3))
        rows["Zero-centred"] = f"{answer}: the mean is {mean} for standard normal x"
        rows["[Gain](../guides/initialisation.md)"] = format_number(jact.gain(BY_ID[name].function))
    return rows


def _describe_limits(name: str, properties: facts.Facts) -> dict[str, str]:
    """Returns a table row for each end of the domain, with `jax.nn`'s result where it differs."""
    rows = {}
    limits = zip(properties.limits, properties.derivative_limits, strict=True)
    jax_nn_results = facts.compute_jax_nn_limits(name)
    for end, limit, jax_nn_result in zip(BY_ID[name].domain, limits, jax_nn_results, strict=True):
        value, derivative = ("none" if math.isnan(y) else format_number(y) for y in limit)
        text = f"Value {value}, derivative {derivative}"
        if jax_nn_result and not np.allclose(jax_nn_result, limit, equal_nan=True):
            difference = "`jax.nn` gives {} and {}".format(*map(format_number, jax_nn_result))
            text += f'<br><span class="poor">{difference}</span>'
        rows[f"Limit at {'+∞' if end == math.inf else format_number(end)}"] = text
    return rows


def _render_usage(function, doc: dict[str, str]) -> str:
    arguments = docstrings.parse_arguments(doc["Args"]).items()
    rows = ((f"`{argument}`", description) for argument, description in arguments)
    return markup.join_blocks(
        markup.render_code(docstrings.format_signature(function), "{ .python .no-copy }"),
        markup.render_table(("Argument", "Meaning"), rows),
        markup.render_code(docstrings.prepend_imports(doc["Examples"]), "pycon"),
    )


def _render_frameworks(name: str) -> str:
    default_call = conventions.format_call(ACTIVATIONS[name].function)
    spellings: dict[tuple[str, str], list[str]] = {}
    for convention, entries in conventions.find_equivalents(name).items():
        for spelling, _, call in (entry.partition(" = ") for entry in entries):
            row = (CONVENTIONS[convention].title, call or default_call)
            spellings.setdefault(row, []).append(f"`{spelling}`")
    rows = [(title, "<br>".join(names), f"`{call}`") for (title, call), names in spellings.items()]
    column_count = 3 if any(call != default_call for _, call in spellings) else 2
    header = ("Framework", "Name", "Equivalent call in jact")[:column_count]
    table = markup.render_table(header, (row[:column_count] for row in rows))
    notes = "\n".join(f"- {note}" for note in conventions.get_notes(name))
    # Absence from the convention tables does not show that no framework has the function.
    body = markup.join_blocks(table if rows else "", COUNTERPARTS.get(name, ""), notes)
    link = "[Other frameworks](../conventions.md) lists every name that `jact.get` accepts."
    return markup.join_blocks(body, markup.render_note(link)) if body else ""
