"""Reports, statistics and checkpoints that commit a489c99 wrote still load and work."""

import pickle
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from jact import diagnostics

from . import diagnostics_examples as examples

DIRECTORY = Path(__file__).with_name("diagnostics_format2").resolve()


def load_pickle(name):
    return pickle.loads((DIRECTORY / "objects.pickle").read_bytes())[name]


def restore_checkpoint(name, target):
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(DIRECTORY / name, target)


def test_pickled_report_preserves_verdicts():
    report = load_pickle("report")
    expected = diagnostics.diagnose(examples.compute_loss, examples.make_params(), [examples.BATCH])
    assert report["hidden/relu"].dead.tolist() == [False, True, False, False]
    assert report["hidden/relu"].obstacle is None
    assert report.scalars() == pytest.approx(expected.scalars())
    assert str(report).splitlines()[:3] == load_pickle("text").splitlines()[:3]
    assert report.advice == expected.advice


def test_pickled_statistics_add_to_new_ones():
    _, stats = diagnostics.watch(examples.compute_loss)(examples.make_params(), examples.BATCH)
    total = (load_pickle("stats") + stats)["hidden/relu"]
    assert (total.samples.tolist(), total.active.tolist()) == ([32] * 4, [26, 0, 16, 32])


@pytest.mark.parametrize("source", ["orbax", "pickle"])
def test_a_stored_state_resumes_its_period(source):
    params, optimizer = examples.make_params(), examples.make_optimizer()
    target = optimizer.init(params)
    state = restore_checkpoint("state", target) if source == "orbax" else load_pickle("state")
    assert jax.tree.structure(state) == jax.tree.structure(target)
    assert (state.step, state.inner_state[0].count, state.sums[0].tolist()) == (3, 3, [48] * 4)
    params, state = examples.train(optimizer, params, state, 2)
    assert (state.revived, params["hidden"]["b"][1], params["head"][1, 0]) == (1, 0.5, 0)


def test_a_state_migrates_when_more_sites_are_revivable():
    loss, init = examples.compute_two_call_loss, examples.init_two_call_params
    params = dict.fromkeys(("shared", "single"), examples.make_params())
    previous = examples.make_optimizer(loss, init, exclude="shared*")
    saved = restore_checkpoint("two_call_state", previous.init(params))
    assert examples.train(previous, params, saved, 1, loss)[1].revived == 1

    optimizer = examples.make_optimizer(loss, init)
    with pytest.raises(ValueError, match=r"_replace\(inner_state=saved.inner_state\)"):
        examples.train(optimizer, params, saved, 1, loss)
    state = optimizer.init(params)._replace(inner_state=saved.inner_state)
    _, state = examples.train(optimizer, params, state, 4, loss)
    np.testing.assert_array_equal((state.revived, state.inner_state[0].count), (2, 7))
