"""The recorded figures are current, and the pages report them faithfully."""

import copy
import json
import re

import jax
import numpy as np
import pytest

from jact._core.registry import ACTIVATIONS
from tests.reference.cases import BY_ID, Case
from tools.benchmarks import report
from tools.site import ROOT, error_tables, errors, examples, performance, readme


def test_the_recorded_errors_are_current():
    assert set(errors.load_record()["functions"]) == set(ACTIVATIONS), (
        "Run python -m tools.site.errors"
    )
    assert list(filter(errors.is_stale, ACTIVATIONS)) == [], "Run python -m tools.site.errors"
    for name, activation in ACTIVATIONS.items():
        if activation.kind == "elementwise":
            assert tuple(errors.get_errors(name)[name]) == errors.DTYPES
            assert ("jax.nn" in errors.get_errors(name)[name]["float32"]) == bool(BY_ID[name].peer)


def test_every_record_is_from_the_release_that_builds_the_site():
    cpu_run, *accelerator_runs = report.load_runs()
    platforms = {name: r["platform"] for name, r in json.loads(examples.FILE.read_text()).items()}
    platforms["errors"] = errors.load_record()["platform"]
    releases = {name: platform.split()[1] for name, platform in platforms.items()} | {
        "benchmark": cpu_run["jax"],
        "h100": report.load_h100_record()["jax"],
        "logits": json.loads(error_tables.LOGITS.read_text())["jax"],
    }
    assert releases == dict.fromkeys(releases, jax.__version__)
    assert cpu_run["backend"] == "cpu"
    # GPU hosts have the oldest supported JAX.
    minimum = re.search(r'"jax>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    assert {run["jax"] for run in accelerator_runs} <= {jax.__version__, minimum}


def test_another_formula_makes_a_record_stale(monkeypatch):
    assert not errors.is_stale("leaky_relu")
    monkeypatch.setitem(BY_ID, "leaky_relu", Case("leaky_relu", {"negative_slope": 0.02}))
    assert errors.is_stale("leaky_relu")


def test_jax_nn_fails_at_the_input_that_the_page_gives():
    row = re.search(
        r"\| float16 gradient .*gives NaN.*at x = (\d+)", error_tables.render_section("gelu")
    )
    assert np.isnan(jax.jit(jax.vmap(jax.grad(jax.nn.gelu)))(np.full(64, row[1], np.float16))).all()


@pytest.mark.parametrize(("jact_cost", "verdict"), [([1, 3], "no closer"), ([1, 1], "were closer")])
def test_the_verdict_on_the_logits_follows_the_record(monkeypatch, tmp_path, jact_cost, verdict):
    record = json.loads(error_tables.LOGITS.read_text()) | {"texts": 2}
    record["bfloat16"]["jact"]["rms error by text"] = jact_cost
    record["bfloat16"]["jax.nn"]["rms error by text"] = [2, 2]
    monkeypatch.setattr(error_tables, "LOGITS", tmp_path / "logits.json")
    error_tables.LOGITS.write_text(json.dumps(record))
    assert verdict in error_tables.render_logit_errors()


def test_the_readme_has_the_saved_figures():
    assert readme.FILE.read_text("utf-8") == readme.render_readme(), (
        "Run python -m tools.site.readme"
    )


@pytest.fixture
def run(monkeypatch):
    """A saved run of two models, where jact's costs are half and double those of `jax.nn`."""
    record = {"jax": "1.0", "backend": "gpu", "hardware": "Chip", "date": "today", "cells": []}
    for case, group, jact_cost in (("Won", "derivatives", 1), ("<Lost>", "first order", 4)):
        costs = {"jact": jact_cost, "jax.nn": 2, "control": 2, "unknown": 100}
        cell = {"suite": "models", "case": case, "dtype": "float32", "group": group}
        record["cells"].append(
            cell | dict.fromkeys(("microseconds", "bytes", "compile seconds"), costs)
        )
    monkeypatch.setattr(report, "load_runs", lambda: [record])
    return record


def test_every_ratio_is_above_one_where_jact_is_ahead(run):
    models = performance.PARTS["models"]()
    assert "| Won, float32 | 2.00 | 2.00 | 2.00 |" in models
    assert "| &lt;Lost&gt;, float32 | 0.50 | 0.50 | 0.50 |" in models
    assert '"ahead" style="left: 50.00%; width: 50.00%"' in models
    assert '"behind" style="left: 0.00%; width: 50.00%"' in models
    assert performance.PARTS["losses"]().count("| 1 of 2 | 0.50 | &lt;Lost&gt;, float32 |") == 3
    assert "  0.50    With an ordinary loss" in report.summarize_runs([run])


def test_a_run_appears_only_in_the_parts_that_it_measured(run, monkeypatch):
    assert [performance.PARTS[part]() for part in ("memory", "kernels", "tools")] == [""] * 3
    other = copy.deepcopy(run) | {"jax": "2.0", "backend": "cpu"}
    monkeypatch.setattr(report, "load_runs", lambda: [other, run])
    models = performance.PARTS["models"]()
    assert re.findall('=== "(.*)"', models) == ["CPU", "GPU"]
    assert re.findall(r"Measured on .*JAX ([\d.]+)", models) == ["2.0", "1.0"]


def test_a_failed_case_is_named(run):
    run["cells"].append({"suite": "models", "case": "Broken", "error": "ValueError"})
    assert "models, Broken failed on Chip" in performance.PARTS["noise"]()
    assert "Broken" not in performance.PARTS["models"]()
