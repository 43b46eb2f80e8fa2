"""After revival, each optimiser's updates stay bounded. An unsupported state raises."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from optax import contrib

import jact
from jact.diagnostics import diagnose, revive

from .models import X, apply_affine, make_dense_params, sample_cases, sample_normal

RATE = 1e-4
OPTAX_NAMES = """adabelief adadelta adagrad adam adamax adamw adan amsgrad lamb lars lion nadam
novograd optimistic_adam_v2 radam rmsprop rprop sm3 yogi"""
OPTIMIZERS = {
    **{name: getattr(optax, name)(RATE) for name in OPTAX_NAMES.split()},
    **{n: getattr(contrib, n)(RATE) for n in ("ademamix", "adopt", "muon", "simplified_ademamix")},
    **{n: getattr(contrib, n)(RATE) for n in ("dadapt_adamw", "prodigy", "schedule_free_adamw")},
    "cocob": contrib.cocob(RATE),
    "momentum": optax.sgd(RATE, 0.9),
    "centred rmsprop": optax.rmsprop(RATE, centered=True, bias_correction=True, momentum=0.5),
    "adafactor": optax.adafactor(RATE, min_dim_size_to_factor=2, momentum=0.9),
    "clipped": optax.chain(optax.clip_by_global_norm(1), optax.adam(RATE), optax.ema(0.5)),
    "if finite": optax.apply_if_finite(optax.chain(optax.zero_nans(), optax.adam(RATE)), 3),
    "accumulated": optax.MultiSteps(optax.inject_hyperparams(optax.adam)(RATE), 2),
    "every other": optax.chain(optax.adam(RATE), optax.apply_every(2)),
    "partition": optax.partition({0: optax.adam(RATE), 1: optax.yogi(RATE)}, {"in": 0, "out": 1}),
    "sam": contrib.sam(optax.adam(RATE), optax.sgd(RATE)),
}


def init_params(seed, dead=()):
    return jax.tree.map(
        jnp.asarray,
        {"in": make_dense_params(seed, 5, 8, dead), "out": make_dense_params(seed + 1, 8, 3)},
    )


def compute_loss(params, x):
    return (apply_affine(params["out"], jact.relu(apply_affine(params["in"], x))) ** 2).mean()


@functools.partial(jax.jit, static_argnums=(0, 1))
def train(fn, optimizer, params, state):
    """Returns the parameters and state after 400 steps, and every update."""

    def run_step(carry, x):
        updates, state = optimizer.update(jax.grad(fn)(carry[0], x), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), updates

    return lax.scan(run_step, (params, state), np.random.default_rng(0).choice(X, (400, 8)))


@sample_cases("optimizer", OPTIMIZERS, ["adam", "adafactor", "sam"])
def test_update_magnitude_is_bounded_after_revival(optimizer):
    (params, state), earlier_updates = train(
        compute_loss, optimizer, init_params(0, [3]), optimizer.init(init_params(0, [3]))
    )
    report = diagnose(compute_loss, params, [X])
    assert report.sites[0].dead[3]
    revived = revive(report, params, init_params(9), optimizer=optimizer, opt_state=state)
    _, after = train(compute_loss, optimizer, *revived)
    _, baseline_updates = train(compute_loss, optimizer, params, state)
    max_update = max(
        abs(steps).max() for steps in jax.tree.leaves((earlier_updates, baseline_updates))
    )
    for steps in (after["in"]["w"][..., 3], after["in"]["b"][:, 3], after["out"]["w"][:, 3]):
        assert abs(steps).max() <= 2 * max_update
    assert abs(after["out"]["w"][:, 3]).max() > 0


class Velocity(NamedTuple):
    nu: dict


CUSTOM_OPTIMIZER = optax.GradientTransformation(
    Velocity, lambda grads, state, params=None: (grads, state)
)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.flatten(optax.adam(RATE)), r"ScaleByAdamState\.mu, which is not laid out like"),
        (optax.lbfgs(), r"ScaleByLBFGSState\.params, which jact does not know"),
        (CUSTOM_OPTIMIZER, r"Velocity\.nu, which jact does not know"),
    ],
)
def test_unsupported_optimizer_state_raises(optimizer, message):
    params = init_params(0, [3])
    report, state = diagnose(compute_loss, params, [X]), optimizer.init(params)
    with pytest.raises(ValueError, match=message):
        revive(report, params, init_params(9), optimizer=optimizer, opt_state=state)


@pytest.mark.parametrize("names", [("mu", "nu"), ("a.b", ("a", "b")), (("mu", "w"), "w")], ids=str)
def test_state_reset_is_independent_of_parameter_names(names):
    def pack_params(first, second):
        pairs = zip(names, (first, second), strict=True)
        return dict((n, x) if isinstance(n, str) else (n[0], {n[1]: x}) for n, x in pairs)

    def unpack_params(tree):
        return [tree[n] if isinstance(n, str) else tree[n[0]][n[1]] for n in names]

    def apply_model(params, x):
        first, second = unpack_params(params)
        return jact.relu(x @ first) @ second

    params = pack_params(
        abs(sample_normal(0, 5, 5)) * np.float32([1, -1, 1, 1, 1]), sample_normal(1, 5, 5)
    )
    adam = optax.adam(RATE)
    state = jax.tree.map(lambda x: x + 1, adam.init(params))
    report, fresh = (
        diagnose(apply_model, params, [abs(X)]),
        pack_params(sample_normal(2, 5, 5), sample_normal(3, 5, 5)),
    )
    revived, state = revive(report, params, fresh, optimizer=adam, opt_state=state)
    np.testing.assert_array_equal(apply_model(revived, abs(X)), apply_model(params, abs(X)))
    is_preserved = np.tile(np.arange(5) != 1, (5, 1))
    np.testing.assert_array_equal(unpack_params(state[0].mu), [is_preserved, is_preserved.T])


@pytest.mark.slow
def test_fully_dead_layer_uses_model_wide_moment_scale():
    adam, params = optax.adam(RATE), init_params(0, range(8))
    (params, state), _ = train(compute_loss, adam, params, adam.init(params))
    revived = revive(
        diagnose(compute_loss, params, [X]), params, init_params(9), optimizer=adam, opt_state=state
    )
    assert abs(train(compute_loss, adam, *revived)[1]["out"]["w"]).max() <= 2 * RATE
