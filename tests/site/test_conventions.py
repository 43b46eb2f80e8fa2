"""What the site says of other frameworks."""

import re

import jax
import numpy as np
import pytest

import jact
from jact._conventions.tables import CONVENTIONS
from jact._core.registry import ACTIVATIONS
from tests.reference.differences import REMARKS
from tools.site import ROOT
from tools.site.conventions import find_equivalents, get_notes, render_name_table
from tools.site.site import read_source_pages


def test_function_pages_get_their_equivalents_and_notes():
    assert find_equivalents("hard_tanh") == {
        "jax": ["jax.nn.hard_tanh"],
        "torch": [f"{n} = jact.hard_tanh(x, kink_grad=0.0)" for n in ("nn.Hardtanh", "F.hardtanh")],
        "keras": ["activations.hard_tanh"],
    }
    assert (find_equivalents("snake"), get_notes("snake")) == ({}, [])
    assert get_notes("xielu")[-1] == (
        "In Hugging Face, the float32 gradient at 0 is -0.301. jact gives the correct result, 0.5."
    )
    assert find_equivalents("xielu") == {"huggingface": ['ACT2FN["xielu"]']}
    assert REMARKS.keys() <= ACTIVATIONS.keys()


def test_an_unknown_function_raises():
    with pytest.raises(ValueError, match="no function 'gleu'"):
        get_notes("gleu")


def test_every_name_is_listed_once_with_an_equivalent_call():
    x = np.linspace(-12, 12, 24, dtype=np.float32).reshape(2, 3, 4)
    namespace = {"x": x, "gate": x, "value": 0.5, "threshold": 1.0, "negative_slope": 0.25}
    namespace |= {"key": jax.random.key(0), "jact": jact}
    foreign = [convention for convention in CONVENTIONS if convention != "jax"]
    listed = []
    for row in render_name_table().splitlines()[2:]:
        (call,), *cells = (re.findall("`(.+?)`", cell) for cell in row.split("|")[1:-1])
        result = eval(call, namespace)
        inputs = [namespace[name] for name in re.findall(r"[( ](\w+)(?=[,)])", call)]
        for convention, names in zip(foreign, cells, strict=True):
            for name in names:
                listed.append((convention, name))
                function = jact.get(name, convention)
                np.testing.assert_array_equal(result, function(*inputs), err_msg=call)
                # Equal results would not show a wrong gradient at a kink.
                assert ("kink_grad" in call) == ("kink_grad" in repr(function)), call
    assert sorted(listed) == sorted((c, name) for c in foreign for name in jact.names(c))


def test_the_page_gives_the_framework_versions_that_ci_installs():
    paths = ("tests/frameworks/requirements.txt", ".ci/frameworks")
    pinned = set(re.findall(r"==([\d.]+)", "".join((ROOT / path).read_text() for path in paths)))
    table = re.findall(r'^\| `".*', read_source_pages()["conventions.md"], re.MULTILINE)
    documented = set(re.findall(r"\d+\.\d+\.\d+", "".join(table)))
    assert len(documented) == len(CONVENTIONS) - 1
    assert documented <= pinned
