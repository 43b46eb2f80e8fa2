"""Calls that share weights are pooled, and a unit is revived only if it is dead in all of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jact.diagnostics import RevivalWarning, diagnose, revive, watch

from .models import (
    X,
    apply_mlp,
    apply_stacked,
    assert_trees_close,
    make_stacked_params,
    sample_cases,
)
from .training import (
    FRESH,
    SIGNED_BATCHES,
    find_zero_rows,
    make_reviving,
    make_sign_params,
    train,
)


def compute_bootstrapped_loss(params, batches, network=apply_mlp):
    target = lax.stop_gradient(network(params, batches[0]))
    return ((network(params, batches[1]) - target - 1) ** 2).mean()


def compute_three_call_loss(params, batches):
    scanned = lax.map(lambda x: apply_mlp(params, x), batches[1].reshape(4, 6, 5))
    mapped = jax.vmap(apply_mlp, (None, 0))(params, batches[1])
    return (
        scanned.sum()
        + mapped.sum()
        + lax.stop_gradient(jax.jit(apply_mlp)(params, batches[0])).sum()
    )


LOSSES = {"bootstrapped": compute_bootstrapped_loss, "three calls": compute_three_call_loss}


@sample_cases("loss", LOSSES, ["bootstrapped"])
def test_revive_and_reviving_select_only_units_dead_in_every_call(loss):
    before = make_sign_params()
    report = diagnose(loss, before, [SIGNED_BATCHES])
    assert {site.obstacle for site in report.sites} == {None}
    assert any(site.dead[0] for site in report.sites), "unit 0 is dead in one call"
    tx = make_reviving(loss=loss, batch=SIGNED_BATCHES)
    trained, state = train(tx, before, 2, loss, SIGNED_BATCHES)
    for after in (trained, revive(report, before, FRESH)[0]):
        assert (find_zero_rows(after["two"]["w"]), after["one"]["b"][1]) == ([1], 0.5)
        assert_trees_close(
            apply_mlp(after, SIGNED_BATCHES), apply_mlp(before, SIGNED_BATCHES), 1e-6
        )
    assert state.revived == 1


def test_scanned_layers_are_pooled():
    def compute_loss(params, batches):
        return compute_bootstrapped_loss(params, batches, apply_stacked)

    params, fresh = make_stacked_params(), make_stacked_params(9, [()] * 3)
    revived, _ = revive(diagnose(compute_loss, params, [SIGNED_BATCHES]), params, fresh)
    assert np.all(revived["layers"]["b"] == 0.5)
    assert_trees_close(apply_stacked(revived, X), apply_stacked(params, X))


def test_excluding_one_call_skips_the_others():
    with pytest.warns(RevivalWarning, match="also used elsewhere"):
        tx = make_reviving(loss=compute_bootstrapped_loss, batch=SIGNED_BATCHES, include="*#2")
    params, _ = train(tx, make_sign_params(), 2, compute_bootstrapped_loss, SIGNED_BATCHES)
    assert_trees_close(params, make_sign_params(), 0)


def test_statistics_of_a_function_with_other_sites_are_an_error():
    _, stats = jax.eval_shape(watch(compute_bootstrapped_loss), FRESH, jnp.asarray(SIGNED_BATCHES))
    tx = make_reviving(loss=apply_mlp)
    with pytest.raises(ValueError, match=r"^reviving: stats has the sites \['one/relu#2', "):
        tx.update(FRESH, tx.init(FRESH), FRESH, stats=stats)
