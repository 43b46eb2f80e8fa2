"""In random models, injected dead units are detected and revival preserves the outputs."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jact
from jact.diagnostics import RevivalWarning, diagnose, revive

from .models import assert_trees_close, sample_cases
from .training import ZERO_RATE, compute_gradients, make_reviving, train

# Batch, length and width are equal, so no axis can be identified by its size.
N = 6
ACTIVATIONS = (jact.relu, jax.nn.relu, jact.gelu, jax.nn.silu, lambda z: jnp.maximum(z, 0))


def apply_affine(p, x):
    return x @ p["w"] + p["b"]


def normalize(x):
    return jax.nn.standardize(x)


def apply_convolutional_block(f, p, x):
    z = lax.conv(x.swapaxes(1, 2), jnp.stack([p["in"]["w"].T] * 3, -1) / 3, (1,), "SAME")
    return apply_affine(p["out"], f(z + p["in"]["b"][:, None]).swapaxes(1, 2))


def apply_dense_block(f, p, x):
    return apply_affine(p["out"], f(apply_affine(p["in"], x)))


def make_concatenating_block(other):
    def apply_concatenating_block(f, p, x):
        z = apply_affine(p["in"], x)
        return jnp.concatenate([other(x, z), f(z)], -1) @ jnp.concatenate(
            [p["up"]["w"] / 100, p["out"]["w"]]
        )

    return apply_concatenating_block


# Each block function, and whether its units can be revived.
BLOCKS = {
    "dense": (apply_dense_block, True),
    "convolutional": (apply_convolutional_block, True),
    "gated": (
        lambda f, p, x: apply_affine(
            p["out"], f(apply_affine(p["in"], x)) * apply_affine(p["up"], x)
        ),
        True,
    ),
    "fused": (
        lambda f, p, x: apply_affine(
            p["out"], jact.swiglu(apply_affine(p["in"], x), apply_affine(p["up"], x))
        ),
        True,
    ),
    "residual": (lambda f, p, x: x + apply_dense_block(f, p, normalize(x)), True),
    "units on the stream": (lambda f, p, x: x + f(apply_affine(p["in"], x)), False),
    "beside the input": (make_concatenating_block(lambda x, z: x), True),
    "beside themselves": (make_concatenating_block(lambda x, z: z), False),
    "norm after": (
        lambda f, p, x: apply_affine(p["out"], normalize(f(apply_affine(p["in"], x)))),
        False,
    ),
    "norm before": (
        lambda f, p, x: apply_affine(p["out"], f(normalize(x @ p["in"]["w"]) + p["in"]["b"])),
        False,
    ),
}


def build_model(seed):
    """Returns the model, its initialiser, and each block's dead mask and revivability."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(list(BLOCKS), 3)
    functions = [ACTIVATIONS[k] for k in rng.integers(len(ACTIVATIONS), size=3)]
    layers = [(2,) if rng.random() < 0.3 else () for _ in kinds]
    dead = [rng.random((*shape, N)) < 0.25 for shape in layers]
    for dead_mask in dead:
        dead_mask[..., 0], dead_mask[..., 1] = True, False

    def init_params(seed, dead):
        rng = np.random.default_rng(seed)

        def init_layer(shape, bias):
            weights = rng.normal(size=(*shape, N, N)) / N
            return {"w": np.float32(weights), "b": np.float32(np.broadcast_to(bias, (*shape, N)))}

        blocks = [
            {
                "in": init_layer(s, np.where(d, -100, 2)),
                "up": init_layer(s, 1),
                "out": init_layer(s, 0),
            }
            for s, d in zip(layers, dead, strict=True)
        ]
        return {"blocks": blocks, "head": init_layer((), 0)}

    def apply_model(params, x):
        for kind, f, shape, p in zip(kinds, functions, layers, params["blocks"], strict=True):

            def apply_block(x, p, part=BLOCKS[kind][0], f=f):
                return normalize(part(f, p, x)), None

            x = lax.scan(apply_block, x, p)[0] if shape else apply_block(x, p)[0]
        return apply_affine(params["head"], x)

    return apply_model, init_params, dead, [BLOCKS[kind][1] for kind in kinds]


@sample_cases("seed", range(20), range(3))
def test_injected_dead_units_are_revived_without_changing_outputs(seed):
    model, init, dead, revivable = build_model(seed)
    params, x = init(0, dead), np.float32(np.random.default_rng(1).normal(size=(N, N, N)))
    report = diagnose(model, params, [x])
    assert report.unseen == ()
    assert [site.dead.tolist() for site in report.sites] == [
        dead_mask.tolist() for dead_mask in dead
    ]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RevivalWarning)
        revived, _ = revive(report, params, init(1, [False] * 3))
    np.testing.assert_allclose(jax.jit(model)(revived, x), jax.jit(model)(params, x), atol=1e-6)
    warning_text = " ".join(str(warning.message) for warning in caught)
    assert [f"left {site.name} " not in warning_text for site in report.sites] == revivable
    for block, is_revived in zip(revived["blocks"], revivable, strict=True):
        assert np.all(block["in"]["b"] == 2) == is_revived


# The choices in a training set-up. Seed k takes entry k of a seeded shuffle of each.
SETUP_CHOICES = {
    "frozen": [None, "in", "out"],
    "accumulation": [None, "inside", "summed stats", "last stats"],
    "wrapper": [None] * 4 + ["clip before", "scale after", "scale in the loop", "MultiSteps"],
    "parallelism": [None, "pmap", "vmap"],
    "calls": [1, 2],
    "dropout": [False, True],
    "nan": [False, True],
    "penalty": [0, 0.01],
}
WRAPPERS = {
    "clip before": lambda tx: optax.chain(optax.clip_by_global_norm(1), tx),
    "scale after": lambda tx: optax.chain(tx, optax.scale(0.8)),
    "MultiSteps": lambda tx: optax.MultiSteps(tx, 2),
}
PERIOD = 2


def sample_setup(seed):
    rng = np.random.default_rng(seed // 8)
    return {
        name: choices[rng.permutation(8)[seed % 8] % len(choices)]
        for name, choices in SETUP_CHOICES.items()
    }


def add_stem(params, bias):
    """Unit 0 of the stem is active only where feature 0 is above 5, and unit 1 has this bias."""
    weights = np.eye(N, dtype=np.float32)
    stem = {"w": weights, "b": np.float32([-5, bias, 9, 9, 9, 9])}
    return params | {"stem": {"in": stem, "out": {"w": weights / 9, "b": np.zeros(N, "f")}}}


@sample_cases("seed", range(32), range(2))
def test_reviving_preserves_outputs_in_random_training_setup(seed):
    model, init, dead, revivable = build_model(seed)
    setup = sample_setup(seed)
    before, fresh = add_stem(init(0, dead), -100), add_stem(init(1, [False] * 3), 2)
    # The axes are replica, microbatch and call. One sample of one of each activates unit 0.
    data = np.float32(np.random.default_rng(seed).uniform(-2, 2, size=(2, 2, 2, N, N, N)))
    data[int(bool(setup["parallelism"])), 0, 0, 0, :, 0] = 10

    def apply_model(params, x, dropout_mask=1):
        hidden = dropout_mask * jact.relu(apply_affine(params["stem"]["in"], x))
        x = x + apply_affine(params["stem"]["out"], hidden)
        # Some random models barely depend on x. The skip connection exposes changes to the stem.
        return x + model(params, x)

    def compute_loss(params, batch):
        inputs, key = batch
        dropout_mask = (
            2 * jax.random.bernoulli(key, 0.9, inputs.shape[1:]) if setup["dropout"] else 1
        )
        outputs = (apply_model(params, x, dropout_mask) for x in inputs[: setup["calls"]])
        loss = sum(((y - 1) ** 2).mean() for y in outputs)
        loss += setup["penalty"] * sum((x**2).sum() for x in jax.tree.leaves(params))
        return lax.pmean(loss, "data") if setup["parallelism"] else loss

    def is_frozen(path, _):
        return jax.tree_util.keystr(path).startswith(f"['blocks'][1]['{setup['frozen']}']")

    frozen = jax.tree.map_with_path(is_frozen, before)
    optimizer = optax.apply_if_finite(optax.chain(ZERO_RATE, optax.freeze(frozen)), 9)
    if setup["accumulation"] == "inside":
        optimizer = optax.MultiSteps(optimizer, PERIOD, use_grad_mean=False)
    key = jax.random.key(seed, impl="unsafe_rbg")

    def run_replica(microbatches):
        def differentiate(params, step):
            def run_microbatch(x):
                x = jnp.where(setup["nan"] & (step == 0), np.nan, x)
                return compute_gradients(params, (x, jax.random.fold_in(key, step)), compute_loss)

            if setup["accumulation"] in (None, "inside"):
                grads, stats = run_microbatch(jnp.asarray(microbatches)[step % 2])
            else:
                grads, stacked = lax.map(run_microbatch, microbatches)
                grads = jax.tree.map(lambda x: x.sum(0), grads)
                first, stats = (jax.tree.map(lambda x, k=k: x[k], stacked) for k in range(2))
                stats = stats + first if setup["accumulation"] == "summed stats" else stats
            return (lax.pmean(grads, "data") if setup["parallelism"] else grads), stats

        def apply_updates(params, updates):
            scale = 0.8 if setup["wrapper"] == "scale in the loop" else 1
            return optax.apply_updates(params, optax.tree.scale(scale, updates))

        tx = make_reviving(optimizer, compute_loss, fresh, (data[0, 0], key), PERIOD)
        tx = WRAPPERS.get(setup["wrapper"], lambda tx: tx)(tx)
        return train(tx, before, 5, differentiate=differentiate, apply_updates=apply_updates)[0]

    def run_training():
        mapped = jax.pmap if setup["parallelism"] == "pmap" else jax.vmap
        with warnings.catch_warnings(action="ignore", category=RevivalWarning):
            return mapped(run_replica, axis_name="data")(data[: 1 + bool(setup["parallelism"])])

    if setup["wrapper"] in ("scale after", "MultiSteps"):
        with pytest.raises(ValueError, match="Make reviving the outermost"):
            run_training()
        return
    replicas = jax.device_get(run_training())
    after = jax.tree.map(lambda x: x[0], replicas)
    assert_trees_close(jax.tree.map(lambda x: x[-1], replicas), after, 0)
    evaluate = jax.jit(lambda params: apply_model(params, data[:, 0, 0].reshape(-1, N, N)))
    np.testing.assert_allclose(evaluate(after), evaluate(before), atol=1e-6, equal_nan=False)
    for old, new, flag in zip(*map(jax.tree.leaves, (before, after, frozen)), strict=True):
        assert not flag or np.array_equal(old, new)

    is_applied = setup["wrapper"] != "scale in the loop"
    assert after["stem"]["in"]["b"][:2].tolist() == [-5, 2 if is_applied else -100]
    for index, block in enumerate(after["blocks"]):
        is_revived = is_applied and revivable[index] and not (index == 1 and setup["frozen"])
        assert np.all(block["in"]["b"] == 2) == is_revived
