"""Unmodified Flax and Equinox models are watched, diagnosed and revived."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen

import jact
from jact.diagnostics import diagnose, revive, watch

from .models import X, assert_trees_close, find_indices, sample_normal

IMAGES = np.random.default_rng(0).normal(size=(6, 4, 4, 2)).astype(np.float32)
ADAM = optax.adam(1e-3)


def make_key(seed):
    # This generator compiles several times faster than the default.
    return jax.random.key(seed, impl="unsafe_rbg")


@jax.jit
def make_nonzero_state(trained):
    return jax.tree.map(lambda x: x + 1, ADAM.init(trained))


class Convolutional(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.relu(linen.BatchNorm(use_running_average=False)(linen.Conv(3, (3, 3))(x)))
        x = linen.max_pool(x, (2, 2), (2, 2))
        return linen.Dense(2)(x.reshape(len(x), -1))


def test_linen_model_is_diagnosed_and_revived():
    def apply_model(variables, x):
        return Convolutional().apply(variables, x, mutable="batch_stats")

    init = jax.jit(Convolutional().init)
    variables, fresh = (init(make_key(seed), IMAGES) for seed in range(2))
    variables["params"]["BatchNorm_0"]["bias"] = np.float32([0, -100, 0])
    variables["batch_stats"]["BatchNorm_0"]["mean"] = np.float32([7, 7, 7])
    report = diagnose(apply_model, variables, [IMAGES])
    assert find_indices(report["Conv_0/relu"].dead) == [1]

    state = make_nonzero_state(variables["params"])
    revived, state = revive(report, variables, fresh, optimizer=ADAM, opt_state=state)
    assert_trees_close(
        jax.jit(apply_model)(revived, IMAGES)[0], jax.jit(apply_model)(variables, IMAGES)[0]
    )
    assert revived["batch_stats"]["BatchNorm_0"]["mean"].tolist() == [7, 0, 7]
    # Flattening interleaves the channels.
    assert find_indices(~np.any(revived["params"]["Dense_0"]["kernel"], 1)) == [1, 4, 7, 10]
    assert find_indices(~np.any(state[0].mu["Dense_0"]["kernel"], 1)) == [1, 4, 7, 10]


def test_equinox_model_is_diagnosed_and_revived():
    @eqx.filter_jit
    def build_model(root_key):
        keys = jax.random.split(root_key, 3)
        return eqx.nn.Sequential([
            eqx.nn.Conv2d(2, 3, 2, key=keys[0]),
            eqx.nn.Lambda(jax.nn.relu),
            eqx.nn.Conv2d(3, 2, 2, key=keys[1]),
            eqx.nn.Lambda(jnp.ravel),
            eqx.nn.MLP(8, 2, 5, 1, activation=jact.gelu, key=keys[2]),
        ])  # fmt: skip

    @eqx.filter_jit
    def apply_model(model, x):
        return jax.vmap(model)(x)

    images = IMAGES.transpose(0, 3, 1, 2)
    model = eqx.tree_at(
        lambda m: m[0].bias, build_model(make_key(0)), np.float32([0, 0, -100])[:, None, None]
    )
    _, stats = eqx.filter_jit(watch(apply_model))(model, images)
    shapes = {name: counts.dead.shape for name, counts in stats.items()}
    assert shapes == {"layers.0/relu": (3,), "layers.4.layers.0/gelu": (5,)}

    report = diagnose(apply_model, model, [images], include="*/relu")
    state = make_nonzero_state(eqx.filter(model, eqx.is_array))
    revived, state = revive(
        report, model, build_model(make_key(1)), optimizer=ADAM, opt_state=state
    )
    assert_trees_close(apply_model(revived, images), apply_model(model, images))
    np.testing.assert_array_equal(revived[0].weight[2], build_model(make_key(1))[0].weight[2])
    assert find_indices(~np.any(state[0].mu[2].weight, (0, 2, 3))) == [2]


def make_nnx_model(seed=0):
    from flax import nnx

    linear = functools.partial(
        nnx.Linear, kernel_init=lambda _, shape, dtype: jnp.array(sample_normal(seed, *shape))
    )

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.hidden, self.out = linear(5, 4, rngs=rngs), linear(4, 2, rngs=rngs)
            self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.out(self.dropout(nnx.relu(self.norm(self.hidden(x)))))

    return Model(nnx.Rngs(make_key(seed)))


def get_nnx_arrays(model):
    from flax import nnx

    return nnx.to_pure_dict(nnx.state(model, nnx.Not(nnx.RngKey)))


def compute_nnx_loss(model, x):
    return (model(x) ** 2).mean()


@pytest.mark.parametrize("form", ["argument", "model", "method", "training step"])
def test_nnx_state_updates_are_preserved(form):
    from flax import nnx

    plain, watched = make_nnx_model(), make_nnx_model()
    step = nnx.jit(nnx.grad(compute_nnx_loss))
    watched_step = nnx.jit(nnx.grad(watch(compute_nnx_loss), has_aux=True))
    reference, run = {
        "argument": (
            lambda: compute_nnx_loss(plain, X),
            lambda: watch(compute_nnx_loss)(watched, X),
        ),
        "model": (lambda: plain(X), lambda: watch(watched)(X)),
        "method": (lambda: plain(X), lambda: watch(watched.__call__)(X)),
        "training step": (lambda: step(plain, X), lambda: watched_step(watched, X)),
    }[form]
    for _ in range(2):
        out, stats = run()
        assert_trees_close(out, reference())
    assert list(stats) == ["hidden/relu"]
    assert_trees_close(get_nnx_arrays(watched), get_nnx_arrays(plain))


@pytest.mark.slow
def test_scanned_nnx_layers_are_revived():
    from flax import nnx

    @nnx.vmap
    def build_model(key):
        rngs = nnx.Rngs(key)
        layers = nnx.Linear(5, 7, rngs=rngs), nnx.BatchNorm(7, rngs=rngs)
        return nnx.Sequential(*layers, nnx.relu, nnx.Linear(7, 5, rngs=rngs))

    @nnx.scan(in_axes=(0, nnx.Carry), out_axes=nnx.Carry)
    def apply_model(block, x):
        return x + block(x)

    model, fresh = (build_model(jax.random.split(make_key(seed), 3)) for seed in range(2))
    model.layers[1].bias[...] = model.layers[1].bias[...].at[1, 2].set(-100)
    revived, _ = revive(diagnose(apply_model, model, [X]), model, fresh)
    assert not revived.layers[1].bias[...].any()


def test_nnx_revival_does_not_mutate_arguments():
    from flax import nnx

    model = make_nnx_model()
    model.norm.bias[...] = jnp.array([0.0, 0.0, -100.0, 0.0])
    before = jax.tree.map(np.array, get_nnx_arrays(model))
    optimizer = nnx.Optimizer(model, ADAM, wrt=nnx.Param)
    optimizer.opt_state = jax.tree.map(lambda x: x + 1, optimizer.opt_state)
    report = diagnose(compute_nnx_loss, model, [X])
    revived, optimizer.opt_state = revive(
        report, model, make_nnx_model(1), optimizer=optimizer.tx, opt_state=optimizer.opt_state
    )
    assert find_indices(~np.any(revived.out.kernel[...], 1)) == [2]
    assert find_indices(~np.any(optimizer.opt_state[0].mu["out"]["kernel"][...], 1)) == [2]
    nnx.jit(lambda o, m: o.update(m, nnx.grad(compute_nnx_loss)(m, X)))(optimizer, revived)
    assert_trees_close(get_nnx_arrays(model), before, 0)
