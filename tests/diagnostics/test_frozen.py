"""Frozen parameters stay bit-identical, and the other sites are still revived."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

from jact.diagnostics import RevivalWarning, diagnose, revive, reviving, watch

from .models import X, assert_trees_close, compute_mlp_loss, make_mlp_params, sample_cases
from .training import (
    ADAM,
    FRESH,
    KEY,
    ZERO_RATE,
    compute_gradients,
    find_zero_rows,
    make_reviving,
    train,
)

IS_FROZEN = {"one": True, "two": False, "out": False}


def make_partitioned_optimizer(frozen, trained=ADAM):
    return optax.partition({True: frozen, False: trained}, IS_FROZEN)


def map_first_layer(function):
    return optax.stateless(lambda u, _: u | {"one": jax.tree.map(function, u["one"])})


def make_mask(x):
    return np.arange(x.size).reshape(x.shape) % 3 == 0


FREEZING_OPTIMIZERS = {
    "set_to_zero": make_partitioned_optimizer(optax.set_to_zero()),
    "set_to_zero at rate 0": make_partitioned_optimizer(optax.set_to_zero(), ZERO_RATE),
    "rate 0 for one layer": make_partitioned_optimizer(optax.adam(0.0)),
    "scale by 0 at rate 0": optax.chain(optax.masked(optax.scale(0.0), IS_FROZEN), ZERO_RATE),
    "freeze": optax.chain(ADAM, optax.freeze(IS_FROZEN)),
    "between global norms": optax.chain(
        optax.clip_by_global_norm(1), optax.freeze(IS_FROZEN), ADAM, optax.clip_by_global_norm(1)
    ),
    "accumulated": optax.MultiSteps(make_partitioned_optimizer(optax.set_to_zero()), 3),
    "if finite": optax.apply_if_finite(make_partitioned_optimizer(optax.set_to_zero()), 3),
    "multiplied by a mask": optax.chain(ZERO_RATE, map_first_layer(lambda u: u * make_mask(u))),
    "selected by a mask": optax.chain(
        ADAM, map_first_layer(lambda u: jnp.where(make_mask(u), u, 0))
    ),
    "selected by a flag": optax.chain(ADAM, map_first_layer(lambda u: jnp.where(True, 0, u))),
}
SAMPLE = ("set_to_zero at rate 0", "between global norms", "multiplied by a mask")


@sample_cases("optimizer", FREEZING_OPTIMIZERS, SAMPLE)
def test_reviving_skips_a_site_that_the_optimizer_freezes(optimizer):
    with pytest.warns(RevivalWarning, match=r"one/relu, because one\.\w is frozen by the optim"):
        params, state = train(make_reviving(optimizer), make_mlp_params(), 2)
    np.testing.assert_array_equal(params["one"]["w"][:, 1], make_mlp_params()["one"]["w"][:, 1])
    assert params["one"]["b"][1] == -100
    assert (state.revived, params["two"]["b"][2]) == (1, 0.5)


@sample_cases("optimizer", FREEZING_OPTIMIZERS)
def test_revive_skips_a_site_that_the_optimizer_freezes(optimizer):
    params = make_mlp_params()
    report = diagnose(compute_mlp_loss, params, [X])
    with pytest.warns(RevivalWarning, match=r"left one/relu as it was.*frozen by the optimiser"):
        revived, _ = revive(
            report, params, FRESH, optimizer=optimizer, opt_state=optimizer.init(params)
        )
    assert_trees_close(revived["one"], params["one"], 0)
    assert revived["two"]["b"][2] == 0.5


def test_frozen_outgoing_weights_are_not_zeroed():
    optimizer = optax.chain(ZERO_RATE, optax.freeze({"one": False, "two": False, "out": True}))
    with pytest.warns(RevivalWarning, match=r"two/relu, because out\.w is frozen"):
        params, state = train(make_reviving(optimizer), make_mlp_params(), 2)
    assert_trees_close(params["out"], make_mlp_params()["out"], 0)
    assert state.revived == 2


@pytest.mark.slow
def test_nonzero_layerwise_rate_does_not_freeze():
    optimizer = optax.chain(ADAM, map_first_layer(lambda u: u * np.full(u.shape, 0.5, "f")))
    assert train(make_reviving(optimizer), make_mlp_params(), 2)[1].revived == 3


def test_stop_gradient_freezes_a_site():
    def compute_loss(params, x):
        return compute_mlp_loss(params | {"one": lax.stop_gradient(params["one"])}, x)

    report = diagnose(compute_loss, make_mlp_params(), [X])
    assert report.sites[0].obstacle.endswith("is frozen by stop_gradient")
    assert report.sites[1].obstacle is None
    with pytest.warns(RevivalWarning, match="frozen by stop_gradient"):
        params, state = train(make_reviving(ADAM, compute_loss), make_mlp_params(), 2, compute_loss)
    assert_trees_close(params["one"], make_mlp_params()["one"], 0)
    assert state.revived == 1


@pytest.mark.slow
def test_a_site_is_revived_only_after_its_schedule_unfreezes_it():
    tx = make_reviving(
        make_partitioned_optimizer(optax.sgd(lambda step: 1e-3 * (step >= 4))), every=2
    )
    params, state = train(tx, make_mlp_params(), 4)
    assert_trees_close(params["one"], make_mlp_params()["one"], 0)
    assert (state.revived, train(tx, params, 2, state=state)[1].revived) == (1, 3)


@pytest.mark.slow
def test_gradients_that_the_loop_zeroes_freeze_a_site():
    def differentiate(params, _):
        grads, stats = compute_gradients(params, X)
        return grads | {"one": jax.tree.map(jnp.zeros_like, grads["one"])}, stats

    params, state = train(make_reviving(ADAM), make_mlp_params(), 2, differentiate=differentiate)
    assert_trees_close(params["one"], make_mlp_params()["one"], 0)
    assert state.revived == 1


def test_parameters_outside_the_optimizer_are_frozen():
    def split_params(params):
        return {"params": {k: params[k] for k in ("two", "out")}, "frozen": {"one": params["one"]}}

    def compute_loss(variables, x):
        return compute_mlp_loss(variables["params"] | variables["frozen"], x)

    variables, fresh = split_params(make_mlp_params()), split_params(FRESH)
    report, state = diagnose(compute_loss, variables, [X]), ADAM.init(variables["params"])
    with pytest.warns(RevivalWarning, match=r"frozen\.one\.\w is frozen, since the optimiser"):
        revived, _ = revive(report, variables, fresh, optimizer=ADAM, opt_state=state)
    assert_trees_close(revived["frozen"], variables["frozen"], 0)
    assert find_zero_rows(revived["params"]["out"]["w"]) == [2]


@pytest.mark.slow
def test_an_nnx_filter_freezes_the_other_parameters():
    from flax import nnx

    def make_model(key):
        first, second, third = (nnx.Linear(5, 5, rngs=nnx.Rngs(key)) for _ in range(3))
        return nnx.Sequential(first, nnx.relu, second, nnx.relu, third)

    def compute_loss(model, x):
        return model(x).sum()

    @nnx.jit
    def run_step(model, optimizer):
        differentiate = nnx.grad(
            watch(compute_loss), argnums=nnx.DiffState(0, trained), has_aux=True
        )
        grads, stats = differentiate(model, X)
        optimizer.update(model, grads, stats=stats)

    model, trained = make_model(KEY), nnx.All(nnx.Param, nnx.Not(nnx.PathContains(0)))
    for layer in model.layers[:3:2]:
        layer.bias[...] = jnp.array([99.0, -1e4, 99.0, 99.0, 99.0])
    model.layers[2].kernel[...] = abs(model.layers[2].kernel[...])
    tx = reviving(ZERO_RATE, compute_loss, make_model, X, key=KEY, every=1)
    with pytest.warns(RevivalWarning, match=r"layers\.0/relu, because .* is frozen"):
        run_step(model, nnx.Optimizer(model, tx, wrt=trained))
    assert [find_zero_rows(model.layers[k].kernel[...]) for k in (2, 4)] == [[], [1]]
