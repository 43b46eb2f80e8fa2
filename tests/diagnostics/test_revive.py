"""`revive` resets only dead units' weights, skips unsupported sites and bounds updates."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jact
from jact.diagnostics import RevivalWarning, diagnose, revive

from .models import (
    X,
    apply_affine,
    apply_mlp,
    apply_stacked,
    assert_trees_close,
    compute_mlp_loss,
    find_indices,
    make_dense_params,
    make_mlp_params,
    make_stacked_params,
    sample_cases,
    sample_normal,
)

FRESH = make_mlp_params(9, dead=((), ()))


@pytest.fixture(scope="module")
def report():
    return diagnose(apply_mlp, make_mlp_params(), [X])


def test_replaces_exactly_the_dead_units_weights(report):
    params, expected = make_mlp_params(), make_mlp_params()
    expected["two"]["w"][[1, 4]] = expected["out"]["w"][2] = 0
    for layer, units in (("one", [1, 4]), ("two", [2])):
        for name in "wb":
            expected[layer][name][..., units] = FRESH[layer][name][..., units]
    revived, state = revive(report, params, FRESH)
    assert state is None
    assert_trees_close(revived, expected, 0)
    assert_trees_close(params, make_mlp_params(), 0)


def test_units_argument_selects_revived_units(report):
    def select_first_unit(site):
        return (np.arange(site.dead.size) == 0) & (site.name == "two/relu")

    revived, _ = revive(report, make_mlp_params(), FRESH, units=select_first_unit)
    assert find_indices(~np.any(revived["out"]["w"], 1)) == [0]
    assert_trees_close(revived["one"], make_mlp_params()["one"], 0)


def make_block_params(seed, dead):
    return {
        "gate": make_dense_params(seed, 5, 6, dead),
        "up": make_dense_params(seed + 1, 5, 6),
        "fused": make_dense_params(seed + 2, 5, 12, dead),
        "down": make_dense_params(seed + 3, 6, 5),
    }


def apply_gate(p, x):
    return apply_affine(p["gate"], x)


def normalize(x):
    return jax.nn.standardize(x)


def apply_dropout(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(0, impl="rbg"), 0.5, x.shape), 2 * x, 0)


# Each block's hidden activation function, and the names of its input layers.
BLOCKS = {
    "feed-forward": (lambda p, x: jact.gelu(apply_gate(p, normalize(x))), ["gate"]),
    "jax.nn.gelu": (lambda p, x: jax.nn.gelu(apply_gate(p, x)), ["gate"]),
    "dropout": (lambda p, x: apply_dropout(jax.nn.relu(apply_gate(p, x))), ["gate"]),
    "swiglu": (
        lambda p, x: jact.swiglu(apply_gate(p, x), apply_affine(p["up"], x)),
        ["gate", "up"],
    ),
    "product": (
        lambda p, x: jax.nn.silu(apply_gate(p, x)) * apply_affine(p["up"], x),
        ["gate", "up"],
    ),
    "fused": (
        lambda p, x: jact.reglu(*jact.split_gate(apply_affine(p["fused"], x), "gate_first")),
        ["fused"],
    ),
}


@pytest.mark.parametrize(("units", "input_layers"), BLOCKS.values(), ids=BLOCKS)
def test_transformer_block_units_are_revived(units, input_layers):
    def apply_model(p, x):
        return normalize(x + apply_affine(p["down"], jax.checkpoint(units)(p, x)))

    params, expected, fresh = (
        make_block_params(0, [3]),
        make_block_params(0, [3]),
        make_block_params(9, []),
    )
    expected["down"]["w"][3] = 0
    for layer in input_layers:
        for name in "wb":
            expected[layer][name][..., 3::6] = fresh[layer][name][..., 3::6]
    revived, _ = revive(diagnose(apply_model, params, [X.reshape(4, 6, 5)]), params, fresh)
    assert_trees_close(revived, expected, 0)


def apply_indexed_layers(params, x):
    for i in range(3):
        x = jact.relu(apply_affine(jax.tree.map(lambda a, i=i: a[i], params["layers"]), x))
    return apply_affine(params["out"], x)


def compute_weight_decay_loss(params, x):
    return apply_stacked(params, x).sum() + 1e-4 * sum(
        (w**2).sum() for w in jax.tree.leaves(params)
    )


@pytest.mark.parametrize("model", [apply_stacked, apply_indexed_layers, compute_weight_decay_loss])
def test_stacked_layers_are_revived(model):
    params, fresh = make_stacked_params(), make_stacked_params(9, [()] * 3)
    revived, _ = revive(diagnose(model, params, [X]), params, fresh)
    assert_trees_close(jax.jit(apply_stacked)(revived, X), jax.jit(apply_stacked)(params, X))
    assert np.argwhere(revived["layers"]["b"] != params["layers"]["b"]).tolist() == [
        [0, 0], [1, 1], [1, 2], [2, 4]
    ]  # fmt: skip
    assert find_indices(~np.any(revived["out"]["w"], 1)) == [4]


@pytest.mark.slow
def test_stacked_residual_blocks_are_revived():
    def apply_model(params, x):
        def apply_block(x, p):
            return x + apply_affine(p["down"], jact.relu(apply_gate(p, normalize(x)))), None

        return lax.scan(apply_block, x, params, reverse=True)[0]

    def init_params(seed, dead):
        blocks = [make_block_params(seed + i, units) for i, units in enumerate(dead)]
        return jax.tree.map(lambda *xs: np.stack(xs), *blocks)

    params = init_params(0, [[5], [0, 2]])
    revived, _ = revive(diagnose(apply_model, params, [X]), params, init_params(9, [[], []]))
    assert np.argwhere(~np.any(revived["down"]["w"], 2)).tolist() == [[0, 5], [1, 0], [1, 2]]
    assert np.all(revived["gate"]["b"] == 0.5)


def apply_down_projection(p, h):
    return apply_affine(p["down"], h)


def apply_recurrent(p, x):
    def run_step(h, x):
        return jact.relu(apply_gate(p, x + apply_down_projection(p, h))), None

    return lax.scan(run_step, jnp.zeros((6, 6)), x.reshape(4, 6, 5))[0].sum()


UNREVIVABLE_MODELS = {
    "residual stream": lambda p, x: apply_down_projection(
        p, jact.relu(apply_gate(p, x)) + apply_affine(p["up"], x)
    ),
    "normalisation": lambda p, x: apply_down_projection(p, normalize(jact.relu(apply_gate(p, x)))),
    "mixed by a normalisation": lambda p, x: apply_down_projection(
        p, jact.relu(normalize(apply_gate(p, x)))
    ),
    "output of the function": lambda p, x: jact.relu(apply_gate(p, x)),
    "input is an output": lambda p, x: (
        apply_down_projection(p, jact.relu(z := apply_gate(p, x))),
        z,
    ),
    "feed another layer": lambda p, x: jact.relu(apply_gate(p, x)) @ p["gate"]["w"].T,
    "used elsewhere": lambda p, x: (
        apply_down_projection(p, jact.relu(apply_gate(p, x))) @ p["down"]["w"].T
    ),
    "not plain parameters": lambda p, x: jact.relu(apply_gate(p, x)) @ sample_normal(0, 6, 2),
    "with a slice for each unit": lambda p, x: (
        jact.relu(apply_gate(p, x)) @ jnp.concatenate([p["down"]["w"][:3], sample_normal(0, 3, 5)])
    ),
    "pass through cos": lambda p, x: apply_down_projection(p, jnp.cos(jact.relu(apply_gate(p, x)))),
    "padded": lambda p, x: apply_down_projection(
        p, lax.pad(jact.relu(apply_gate(p, x)), 1.0, [(1, 0, 0), (0, 0, 0)])
    ),
    "part of a loop carry": apply_recurrent,
}


@sample_cases("reason", list(UNREVIVABLE_MODELS))
def test_unrevivable_site_warns_with_reason(reason):
    params = make_block_params(0, [3])
    report = diagnose(UNREVIVABLE_MODELS[reason], params, [X])
    with pytest.warns(RevivalWarning, match=f"left gate/relu as it was.*({reason}|elsewhere)"):
        revived, _ = revive(report, params, make_block_params(9, []))
    assert_trees_close(revived, params, 0)
    assert report.sites[0].obstacle in report.advice[-1]


@functools.partial(jax.jit, static_argnums=(0, 3))
def train(optimizer, params, state, steps):
    """Returns the new parameters and state, and every update."""

    def run_step(carry, x):
        params, state = carry
        gradients = jax.grad(compute_mlp_loss)(params, x)
        updates, state = optimizer.update(gradients, state, params)
        return (optax.apply_updates(params, updates), state), updates

    return lax.scan(run_step, (params, state), np.random.default_rng(0).choice(X, (steps, 8)))


@pytest.mark.slow
def test_adam_update_magnitude_is_bounded_after_revival(report):
    adam = optax.adam(optax.linear_schedule(1e-4, 1e-4, 10))
    (params, state), _ = train(adam, make_mlp_params(), adam.init(make_mlp_params()), 1000)
    revived, new_state = revive(report, params, FRESH, optimizer=adam, opt_state=state)
    assert (new_state[0].count, new_state[1].count) == (1000, 1000)
    _, updates = train(adam, revived, new_state, 30)
    assert 0 < abs(updates["out"]["w"][:, 2]).max() <= 1e-4
    assert 0 < abs(updates["two"]["w"][:, :, 2]).max() <= 1e-4
    # Control: with the stale zero moments, updates are several times the learning rate.
    _, stale_state_updates = train(adam, revived, state, 30)
    assert abs(stale_state_updates["out"]["w"][:, 2]).max() > 3e-4
    _, baseline_updates = train(adam, params, state, 30)
    others = np.arange(7) != 2
    assert_trees_close(
        updates["out"]["w"][0, others], baseline_updates["out"]["w"][0, others], 1e-9
    )


OPTIMIZERS = {
    "momentum": optax.sgd(1e-3, 0.9),
    "adagrad": optax.adagrad(1e-3),
    "adafactor": optax.adafactor(1e-3, min_dim_size_to_factor=2),
    "muon": optax.contrib.muon(1e-3),
    "schedule-free": optax.contrib.schedule_free_adamw(1e-3),
    "partition": optax.partition(
        {"a": optax.adamw(1e-3), "b": optax.lion(1e-3)}, {"one": "a", "two": "b", "out": "a"}
    ),
    "wrapped": optax.MultiSteps(optax.inject_hyperparams(optax.adam)(1e-3), 2),
}


@sample_cases("optimizer", OPTIMIZERS)
def test_optimizer_state_is_reset_only_for_revived_units(report, optimizer):
    params = jax.tree.map(jnp.asarray, make_mlp_params())
    rng = np.random.default_rng(0)
    state = jax.tree.map(
        lambda x: x + rng.uniform(1, 2, x.shape).astype(x.dtype), optimizer.init(params)
    )
    revived, new_state = revive(report, params, FRESH, optimizer=optimizer, opt_state=state)
    assert jax.tree.structure(new_state) == jax.tree.structure(state)

    checked_count = 0
    leaves = map(jax.tree.leaves, (new_state, optimizer.init(revived)))
    for (path, old), new, initial in zip(jax.tree.leaves_with_path(state), *leaves, strict=True):
        assert (new.shape, new.dtype) == (old.shape, old.dtype)
        name = jax.tree_util.keystr(path)
        if "['out']['w']" in name and old.shape[0] == 7:
            squares = any(field in name for field in (".nu", ".sum_of_squares", ".v_col"))
            np.testing.assert_array_equal(np.delete(new, 2, 0), np.delete(old, 2, 0))
            np.testing.assert_allclose(new[2], old.max() if squares else initial[2], rtol=1e-6)
            checked_count += 1
        elif not old.ndim or "['out']" in name:
            np.testing.assert_array_equal(new, old)
    assert checked_count


def test_dtype_and_sharding_are_preserved(report):
    mesh = jax.make_mesh((2,), ("model",), axis_types=(jax.sharding.AxisType.Auto,))
    params = jax.tree.map(lambda x: jnp.asarray(x, jnp.bfloat16), make_mlp_params())
    old = params["one"]["w"] = jax.device_put(
        params["one"]["w"], jax.NamedSharding(mesh, jax.P(None, "model"))
    )
    new = revive(report, params, FRESH)[0]["one"]["w"]
    assert (new.dtype, new.sharding) == (old.dtype, old.sharding)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"report": {}}, TypeError, "must come from diagnose"),
        (
            {"fresh": FRESH | {"one": make_dense_params(0, 5, 9)}},
            ValueError,
            r"fresh must match.*'one\.b'",
        ),
        ({"params": {}}, ValueError, "params must match"),
        ({"optimizer": optax.adam(1.0)}, TypeError, "together"),
        ({"optimizer": optax.adam(1.0), "opt_state": ()}, ValueError, "optimizer.init"),
        ({"optimizer": "adam", "opt_state": ()}, TypeError, "Optax optimiser"),
        ({"units": lambda site: site.score}, ValueError, "must return booleans"),
    ],
)
def test_invalid_argument_raises(report, changes, error, message):
    with pytest.raises(error, match=message):
        revive(**{"report": report, "params": make_mlp_params(), "fresh": FRESH} | changes)
