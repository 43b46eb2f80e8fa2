"""The generated pages say what is known to be true of the functions."""

import re
from html import unescape
from types import FunctionType

import markdown
import pytest

import jact
from jact._core.registry import ACTIVATIONS
from tests.reference import elementwise
from tests.reference.cases import BY_ID, KINKS, Case
from tools.benchmarks import report
from tools.site import docstrings, explorer, facts, function_page, markup, speed
from tools.site.counterparts import COUNTERPARTS


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("relu", ("[0, ∞)", True, False, "Left", "C⁰")),
        ("elu", ("(−1, ∞)", True, False, "Left", "C¹")),
        ("tanh", ("(−1, 1)", True, True, "Both sides", "Smooth")),
        ("soft_sign", ("(−1, 1)", True, True, "Both sides", "C¹")),
        ("silu", ("[−0.2785, ∞)", False, False, "Left", "Smooth")),
        ("hard_shrink", ("(−∞, ∞) with a gap", True, True, "Neither side", "Jumps")),
        ("log1mexp", ("(−∞, 0)", True, False, "Right", "Smooth")),
        ("sine", ("[−1, 1]", False, True, "Neither side", "Smooth")),
        ("log_softmax", ("(−∞, 0)", True, False, "Right", "Smooth")),
        ("entmax15", ("[0, 1]", True, False, "Both sides", "C¹")),
        ("entmax_loss", ("[0, ∞)", True, False, "Right", "Smooth")),
        ("laplace", ("(0, 1)", True, False, "Both sides", "Smooth")),
        ("relu2", ("[0, ∞)", True, False, "Left", "C¹")),
    ],
)
def test_facts_match_the_textbook(name, expected):
    f = facts.compute_facts(name)
    assert (f.range, f.monotonic, f.zero_centred, f.saturates, f.smoothness) == expected


@pytest.mark.parametrize("name", ["hard_silu", "selu", "sparse_sigmoid", "threshold"])
def test_kinks_match_the_contract(name):
    kinks = [
        (k.at, k.left_derivative, k.right_derivative, k.gradient)
        for k in facts.compute_facts(name).kinks
    ]
    assert kinks == [pytest.approx(kink) for kink in KINKS[name]]


@pytest.mark.parametrize("name", ["maxout", "crelu", "swiglu"])
def test_multivariate_functions_omit_the_scalar_properties(site, name):
    html = (site / "functions" / name / "index.html").read_text("utf-8")
    assert re.findall(r"<td>(Range|Limit|Saturates|Monotonic|Smoothness)", html) == ["Smoothness"]


def test_the_first_plot_of_leaky_relu_is_its_sweep(site):
    html = unescape((site / "functions/leaky_relu/index.html").read_text("utf-8"))
    assert html.index("negative_slope = 0.5") < html.index('<img alt="Value')
    assert re.search(r"<mi>a</mi></math> is <code>negative_slope</code> \(0.01 by default\)", html)


def copy_function(function, name, doc):
    copy = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    copy.__doc__, copy.__kwdefaults__ = doc, function.__kwdefaults__
    return copy


@pytest.mark.parametrize("part", ["Derivative", "Kinks", "Cons", "References", "kink_grad"])
def test_a_docstring_with_a_missing_section_raises(part):
    docstring = re.sub(rf"(?m)^( *){part}:", r"\1Other:", jact.relu.__doc__)
    incomplete = copy_function(jact.relu, "incomplete", docstring)
    with pytest.raises(ValueError, match=f"incomplete is missing: .*{part}"):
        docstrings.parse_sections(incomplete)


def test_a_new_function_gets_a_complete_page(monkeypatch):
    function = copy_function(jact.celu, "novel", jact.celu.__doc__)
    entry = type(ACTIVATIONS["celu"])(function, "elementwise", "new", ACTIVATIONS["celu"].op)
    monkeypatch.setitem(ACTIVATIONS, "novel", entry)
    monkeypatch.setitem(BY_ID, "novel", Case("novel"))
    monkeypatch.setitem(function_page.CONVENTIONS["jax"].meanings, "novel", function)
    monkeypatch.setattr(elementwise, "novel", elementwise.celu, raising=False)

    files = function_page.build_page("novel").files
    page = files["functions/novel.md"]
    assert "| Range | (−1, ∞) |" in page
    assert re.search(r"\| bfloat16 gradient \| 0\.[5-9] \| 0\.[5-9] \|", page)
    assert "## Speed\n\nNot measured." in page
    assert "alpha = 2" in page
    assert "figures/functions/novel-1-dark.svg" in files
    assert "novel" in explorer.generate_script()["assets/explorer/functions.js"]


def test_timings_are_shown_with_their_hardware_as_text(monkeypatch):
    cell = {"suite": "functions", "name": "relu", "case": "relu", "dtype": "float32"}
    cell |= {"mode": "backward", "shape": [10, 100], "microseconds": {"jact": 3, "jax.nn": 4}}
    run = {
        "jax": "1.0",
        "backend": "cpu",
        "hardware": "<b>*Chip*",
        "date": "today",
        "cells": [cell],
    }
    monkeypatch.setattr(report, "load_runs", lambda: [run])
    assert speed.get_time_per_element("relu") == 3
    assert "| float32, forward and backward | 3 | 4 |" in speed.render_section("relu")
    assert markup.escape_text("<b>*Chip*") in speed.render_section("relu")
    assert markdown.markdown(markup.escape_text("<b>*Chip*")) == "<p>&lt;b&gt;&#42;Chip&#42;</p>"


@pytest.mark.parametrize(
    ("name", "input_name", "limits"),
    [
        ("logit", "p", {"0": "−∞", "1": "∞"}),
        ("softplus_inverse", "y", {"0": "−∞", "+∞": "∞"}),
        ("log1mexp", "x", {"0": "−∞", "+∞": "0"}),
    ],
)
def test_a_restricted_domain_gives_the_limits_at_its_ends(site, name, input_name, limits):
    html = (site / "functions" / name / "index.html").read_text("utf-8")
    assert dict(re.findall(r"Limit at (\S+)</td>\s*<td>Value ([^,]+),", html)) == limits
    assert f">{input_name}</text>" in (site / f"figures/functions/{name}-1-light.svg").read_text()


def test_a_page_names_counterparts_outside_the_convention_tables(site):
    assert COUNTERPARTS.keys() <= ACTIVATIONS.keys()
    assert "torch.logit" in (site / "functions/logit/index.html").read_text("utf-8")


def test_a_tied_parameter_is_labelled_with_the_parameter_that_it_follows(site):
    assert "beta = alpha (default)" in (site / "functions/snake/index.html").read_text("utf-8")
