"""`reviving` is the equivalent of `revive` inside a compiled training loop."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import jact
from jact.diagnostics import RevivalWarning, diagnose, revive, reviving, watch

from .models import (
    X,
    apply_affine,
    apply_mlp,
    apply_stacked,
    assert_trees_close,
    compute_mlp_loss,
    find_indices,
    make_mlp_params,
    make_stacked_params,
    sample_cases,
)
from .training import ADAM, FRESH, KEY, ZERO_RATE, compute_gradients, make_init, train


def test_reviving_matches_revive_one_step_after_period():
    tx = reviving(ADAM, compute_mlp_loss, make_init(FRESH), X, key=KEY, every=5)
    plain = train(optax.with_extra_args_support(ADAM), make_mlp_params(), 6)
    report = diagnose(compute_mlp_loss, plain[0], [X])
    expected = revive(report, plain[0], FRESH, optimizer=ADAM, opt_state=plain[1])
    run_step = jax.jit(lambda params, state: train(tx, params, 1, state=state))
    steps = [(jax.tree.map(jnp.asarray, make_mlp_params()), tx.init(make_mlp_params()))]
    for _ in range(6):
        steps.append(run_step(*steps[-1]))
    assert [int(state.revived) for _, state in steps] == [0] * 5 + [3] * 2
    assert (steps[5][0]["two"]["b"][2], steps[5][0]["out"]["w"][2].any()) == (-100, False)
    params, state = steps[6]
    assert_trees_close((params, state.inner_state), expected)
    assert not params["out"]["w"][2].any()


@pytest.mark.slow
def test_statistics_reset_after_each_period():
    tx = reviving(ZERO_RATE, compute_mlp_loss, make_init(FRESH), X, key=KEY, every=2)
    _, state = train(tx, FRESH, 2)
    assert state.revived == 0
    assert train(tx, make_mlp_params(), 2, state=state)[1].revived == 3


def test_vmapped_seeds_get_distinct_weights():
    def init_params(key):
        return jax.tree.map(lambda x: jax.random.normal(key, x.shape), FRESH)

    tx = reviving(ZERO_RATE, compute_mlp_loss, init_params, X, key=KEY, every=1)
    seeds = jax.tree.map(
        lambda *xs: np.stack(xs), make_mlp_params(0), make_mlp_params(1, ((1,), ()))
    )
    params, state = jax.jit(jax.vmap(lambda params: train(tx, params, 2)))(seeds)
    assert state.revived.tolist() == [3, 1]
    assert params["one"]["b"][0, 1] != params["one"]["b"][1, 1]


@sample_cases("strategy", ["auto", "explicit", "shard_map"], ["shard_map"])
@pytest.mark.slow
def test_data_parallel_matches_single_device(strategy):
    tx = reviving(ADAM, compute_mlp_loss, make_init(FRESH), X, key=KEY, every=2)
    kind = AxisType.Explicit if strategy == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("data",), axis_types=(kind,))

    def run_training(params, x):
        if strategy != "shard_map":
            return train(tx, params, 3, x=x)

        def differentiate(params, _):
            grads, stats = compute_gradients(params, x, lambda p, x: compute_mlp_loss(p, x) / 4)
            return grads, stats.psum("data")

        return train(tx, params, 3, differentiate=differentiate)

    if strategy == "shard_map":
        run_training = jax.shard_map(
            run_training, mesh=mesh, in_specs=(P(), P("data")), out_specs=P()
        )
    with jax.set_mesh(mesh):
        params, state = jax.jit(run_training)(
            make_mlp_params(), jax.device_put(X, NamedSharding(mesh, P("data")))
        )
    assert state.revived == 3
    assert_trees_close(params, train(tx, make_mlp_params(), 3)[0], 1e-4)


@pytest.mark.slow
def test_state_round_trips_through_orbax(tmp_path):
    tx = reviving(
        ADAM, compute_mlp_loss, make_init(FRESH), X, key=KEY, every=4, replacement_rate=0.01
    )
    _, state = train(tx, make_mlp_params(), 3)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        assert_trees_close(checkpointer.restore(tmp_path / "state", tx.init(FRESH)), state, 0)


@pytest.mark.slow
def test_scanned_layers_are_revived():
    def compute_loss(params, x):
        return apply_stacked(params, x).sum()

    fresh = make_init(make_stacked_params(9, [()] * 3))
    params, _ = train(
        reviving(ZERO_RATE, compute_loss, fresh, X, key=KEY, every=1),
        make_stacked_params(),
        2,
        compute_loss,
    )
    assert_trees_close(params["layers"]["b"], np.full((3, 5), 0.5), 1e-4)
    assert_trees_close(apply_stacked(params, X), apply_stacked(make_stacked_params(), X))


def make_low_utility_params():
    """In the first layer, unit 0 has a small output and unit 3 has small outgoing weights."""
    params = make_mlp_params(dead=((), ()))
    params["one"]["w"][:, 0], params["one"]["b"][0] = 0, 1e-3
    params["two"]["w"][3] *= 1e-5
    return params


@pytest.mark.parametrize(
    ("options", "replaced"),
    [
        pytest.param({}, [], marks=pytest.mark.slow),
        ({"dormancy": 0.025}, [0]),
        ({"replacement_rate": 0.05, "maturity": 1}, [3]),
        pytest.param({"replacement_rate": 0.1, "maturity": 1}, [0, 3], marks=pytest.mark.slow),
        pytest.param({"replacement_rate": 0.1, "maturity": 4}, [], marks=pytest.mark.slow),
    ],
)
def test_dormancy_and_replacement_rate_select_expected_units(options, replaced):
    tx = reviving(
        ZERO_RATE,
        compute_mlp_loss,
        make_init(FRESH),
        X,
        key=KEY,
        every=4,
        include="one/*",
        **options,
    )
    params, _ = train(tx, make_low_utility_params(), 4)
    assert find_indices(~np.any(params["two"]["w"], 1)) == replaced


def normalize(p, x):
    return jax.nn.standardize(x) * p["scale"] + p["shift"]


@pytest.mark.parametrize(
    "hidden",
    [
        lambda p, z: jact.relu(normalize(p, z) + p["bias"]),
        lambda p, z: normalize(p, jact.relu(z + p["bias"])),
    ],
    ids=["before", "after"],
)
def test_revival_through_layer_norm_is_opt_in(hidden):
    def compute_loss(p, x):
        return apply_affine(p["two"], hidden(p, apply_affine(p["one"], x))).sum()

    fresh = FRESH | {"scale": np.ones(6, "f"), "shift": np.zeros(6, "f"), "bias": np.ones(6, "f")}
    params = fresh | {"scale": np.full(6, 2, "f"), "bias": np.float32([1, 1, -50, 1, 1, 1])}
    with pytest.warns(RevivalWarning, match="cannot revive one/relu.*through_layer_norm=True"):
        tx = reviving(ZERO_RATE, compute_loss, make_init(fresh), X, key=KEY, every=1)
    assert_trees_close(train(tx, params, 1, compute_loss)[0], params, 0)

    tx = reviving(
        ZERO_RATE, compute_loss, make_init(fresh), X, key=KEY, every=1, through_layer_norm=True
    )
    revived, _ = train(tx, params, 2, compute_loss)
    assert (revived["bias"].tolist(), revived["scale"].tolist()) == ([1] * 6, [2, 2, 1, 2, 2, 2])
    assert find_indices(~np.any(revived["two"]["w"], 1)) == [2]


def test_nnx_model_is_revived():
    from flax import nnx

    def init_params(key):
        rngs = nnx.Rngs(key)
        first = nnx.Linear(5, 4, rngs=rngs)
        return nnx.Sequential(
            first, nnx.relu, nnx.Dropout(0.1, rngs=rngs), nnx.Linear(4, 2, rngs=rngs)
        )

    def compute_loss(model, x):
        return model(x).sum()

    @nnx.jit
    def run_step(model, optimizer):
        grads, stats = nnx.grad(watch(compute_loss), has_aux=True)(model, X)
        optimizer.update(model, grads, stats=stats)

    model = init_params(KEY)
    model.layers[0].bias[...] = jnp.array([0.0, -100.0, 0.0, 0.0])
    tx = reviving(ADAM, compute_loss, init_params, X, key=KEY, every=1)
    optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
    for _ in range(2):
        run_step(model, optimizer)
    assert model.layers[0].bias[1] == 0
    assert find_indices(~np.any(model.layers[3].kernel[...], 1)) == [1]


@pytest.mark.slow
def test_equinox_model_is_revived():
    def init_params(key):
        return eqx.nn.MLP(5, 2, 4, 1, key=key)

    def compute_loss(model, x):
        return jax.vmap(model)(x).sum()

    tx = reviving(ADAM, compute_loss, init_params, X, key=KEY, every=1)
    model = eqx.tree_at(
        lambda m: m.layers[0].bias, init_params(KEY), jnp.array([1.0, -100.0, 1.0, 1.0])
    )
    grads, stats = eqx.filter_grad(watch(compute_loss), has_aux=True)(model, X)
    params = eqx.filter(model, eqx.is_array)
    model = eqx.apply_updates(model, tx.update(grads, tx.init(params), params, stats=stats)[0])
    assert find_indices(~np.any(model.layers[1].weight, 0)) == [1]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"optimizer": "adam"}, TypeError, "Optax optimiser"),
        ({"optimizer": optax.lbfgs()}, ValueError, "does not know how to reset"),
        ({"init": FRESH}, TypeError, "init must be a function"),
        (
            {"init": make_init(make_stacked_params()), "fn": apply_stacked},
            ValueError,
            r"shapes of init\(key\)",
        ),
        ({"every": 0}, ValueError, "every must be"),
        ({"dormancy": 2}, ValueError, "dormancy must be"),
        ({"key": 0}, TypeError, "key"),
    ],
)
def test_invalid_argument_raises(changes, error, message):
    arguments = {
        "optimizer": ADAM,
        "fn": apply_mlp,
        "init": make_init(FRESH),
        "batch": X,
        "key": KEY,
    }
    with pytest.raises(error, match=message):
        reviving(**arguments | changes).init(FRESH)


def test_frozen_outgoing_weights_block_revival():
    def split_params(params):
        return {"params": {"one": params["one"]}, "frozen": {"two": params["two"]}}

    def apply_model(variables, x):
        return apply_affine(
            variables["frozen"]["two"], jact.relu(apply_affine(variables["params"]["one"], x))
        )

    def compute_loss(params, x):
        return apply_model(split_params(FRESH) | {"params": params}, x).sum()

    variables = split_params(make_mlp_params())
    params, tx = (
        variables["params"],
        reviving(ADAM, apply_model, make_init(variables), X, key=KEY, every=1),
    )
    grads, (_, stats) = jax.grad(compute_loss)(params, X), watch(apply_model)(variables, X)
    with pytest.warns(RevivalWarning, match=r"frozen\.two\.w is frozen, since the optimiser"):
        assert tx.update(grads, tx.init(params), params, stats=stats)[1].revived == 0


def test_update_raises_for_missing_or_mismatched_stats():
    tx = reviving(ADAM, apply_mlp, make_init(FRESH), X, key=KEY)
    with pytest.raises(TypeError, match="stats=stats"):
        tx.update(FRESH, tx.init(FRESH), FRESH)
    with pytest.raises(ValueError, match="no site two/relu with 7 units"):
        tx.update(
            FRESH, tx.init(FRESH), FRESH, stats=watch(apply_mlp, include="one/*")(FRESH, X)[1]
        )
