"""When wrapped, chained or mapped, `reviving` is correct or raises an error with the fix."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P, lax
from jax.sharding import AxisType

import jact

from .models import (
    X,
    apply_mlp,
    assert_trees_close,
    compute_mlp_loss,
    make_mlp_params,
    sample_cases,
)
from .training import (
    ADAM,
    FRESH,
    SIGNED_BATCHES,
    ZERO_RATE,
    compute_gradients,
    find_zero_rows,
    make_reviving,
    make_sign_params,
    train,
)


def assert_only_unit_1_is_revived(params):
    assert_trees_close(
        apply_mlp(params, SIGNED_BATCHES), apply_mlp(make_sign_params(), SIGNED_BATCHES), 1e-6
    )
    assert (find_zero_rows(params["two"]["w"]), params["one"]["b"][1]) == ([1], 0.5)


UNSAFE_WRAPPERS = {
    "scale": lambda tx: optax.chain(tx, optax.scale(0.8)),
    "nested chain": lambda tx: optax.chain(optax.chain(optax.clip(1), tx), optax.ema(0.5)),
    "named chain": lambda tx: optax.named_chain(("revive", tx), ("clip", optax.clip(1))),
    "MultiSteps": lambda tx: optax.MultiSteps(tx, 2),
    "partition": lambda tx: optax.partition({0: tx, 1: ADAM}, {"one": 0, "two": 0, "out": 1}),
}


@pytest.mark.parametrize("wrap", UNSAFE_WRAPPERS.values(), ids=UNSAFE_WRAPPERS)
def test_a_wrapper_that_changes_or_skips_updates_is_an_error(wrap):
    with pytest.raises(ValueError, match=r"^reviving: it is inside optax.*outermost"):
        train(wrap(make_reviving()), make_mlp_params(), 1)


SAFE_WRAPPERS = {
    "clipped before": lambda tx: optax.chain(optax.clip_by_global_norm(0.1), tx),
    "if finite": lambda tx: optax.apply_if_finite(tx, 3),
}


@sample_cases("wrap", SAFE_WRAPPERS, ["clipped before"])
def test_wrapper_that_forwards_updates_allows_revival(wrap):
    assert_only_unit_1_is_revived(train(wrap(make_reviving()), make_sign_params(), 2)[0])


POSTPROCESSING = {
    "scaled": lambda update: 0.8 * update,
    "negated": lambda update: -update,
    "clipped": lambda update: update.clip(-0.01, 0.01),
}


@sample_cases("postprocess", POSTPROCESSING, ["negated"])
def test_postprocessed_updates_block_revival(postprocess):
    def apply_updates(params, updates):
        return optax.apply_updates(params, jax.tree.map(postprocess, updates))

    params, state = train(make_reviving(), make_mlp_params(), 300, apply_updates=apply_updates)
    assert_trees_close(apply_mlp(params, X), apply_mlp(make_mlp_params(), X), 1e-6)
    assert_trees_close(params["one"], make_mlp_params()["one"], 0)
    assert (state.revived, state.blocked) == (0, 3)


@pytest.mark.slow
def test_bfloat16_updates_still_zero_outgoing_weights():
    cast_to_bfloat16 = optax.stateless_with_tree_map(lambda update, _: update.astype(jnp.bfloat16))
    tx = make_reviving(optax.chain(ZERO_RATE, cast_to_bfloat16))
    assert_only_unit_1_is_revived(train(tx, make_sign_params(), 2)[0])


@pytest.mark.slow
def test_inner_accumulation_counts_every_microbatch():
    def differentiate(params, step):
        return compute_gradients(params, jnp.asarray(SIGNED_BATCHES)[step % 2])

    tx = make_reviving(optax.MultiSteps(ZERO_RATE, 2), every=2)
    assert_only_unit_1_is_revived(train(tx, make_sign_params(), 3, differentiate=differentiate)[0])


def sum_leaves(function, params):
    return sum(function(x).sum() for x in jax.tree.leaves(params))


PENALTIES = {
    "none": lambda params: 0,
    "L2": lambda params: 0.01 * sum_leaves(lambda x: jnp.vdot(x, x), params),
    "strong L2": lambda params: 100 * sum_leaves(jnp.square, params),
    "L1 and L2": lambda params: 0.01 * sum_leaves(lambda x: abs(x) + x**2, params),
}


@sample_cases("penalty", PENALTIES, ["L1 and L2"])
@sample_cases(
    "activation", {"relu": jact.relu, "gelu": lambda z: jact.gelu(z - 9 * (z < 0))}, ["relu"]
)
def test_nonzero_gradient_blocks_revival_when_stats_omit_microbatch(penalty, activation):
    def compute_loss(params, x):
        return (apply_mlp(params, x, activation) ** 2).mean() + penalty(params)

    def differentiate(params, _):
        (first, _), (last, stats) = (
            compute_gradients(params, x, compute_loss) for x in SIGNED_BATCHES
        )
        return jax.tree.map(jnp.add, first, last), stats

    tx = make_reviving(loss=compute_loss)
    assert_only_unit_1_is_revived(train(tx, make_sign_params(), 2, differentiate=differentiate)[0])


@pytest.mark.slow
def test_a_penalty_on_the_distance_from_initialisation_does_not_prevent_revival():
    def compute_loss(params, x):
        return compute_mlp_loss(params, x) + sum_leaves(jnp.square, optax.tree.sub(params, FRESH))

    params, _ = train(make_reviving(loss=compute_loss), make_sign_params(), 2, compute_loss)
    assert_only_unit_1_is_revived(params)


@sample_cases("is_cast_in_fn", [True, False])
@pytest.mark.slow
def test_a_penalty_in_bfloat16_does_not_prevent_revival(is_cast_in_fn):
    def cast(params):
        return optax.tree.cast(params, jnp.bfloat16)

    def compute_loss(params, x):
        params = cast(params) if is_cast_in_fn else params
        return compute_mlp_loss(params, x) + 0.01 * sum_leaves(jnp.square, params)

    def differentiate(params, _):
        if is_cast_in_fn:
            grads, stats = compute_gradients(params, X, compute_loss)
            return optax.tree.scale(1 / 3, grads), stats
        grads, stats = compute_gradients(cast(params), X, compute_loss)
        return optax.tree.cast(grads, jnp.float32), stats

    tx = make_reviving(loss=compute_loss)
    assert train(tx, make_mlp_params(), 1, differentiate=differentiate)[1].revived == 3


def map_over_shards(function, **options):
    mesh = jax.make_mesh((2,), ("data",), axis_types=(AxisType.Auto,))

    def run_shard(x):
        return jax.tree.map(lambda y: y[None], function(x[0]))

    return jax.jit(
        jax.shard_map(run_shard, mesh=mesh, in_specs=P("data"), out_specs=P("data"), **options)
    )


MAPS = {
    "pmap": functools.partial(jax.pmap, axis_name="data"),
    "vmap": functools.partial(jax.vmap, axis_name="data"),
    "shard_map": map_over_shards,
    "unchecked shard_map": functools.partial(map_over_shards, check_vma=False),
}


@sample_cases("mapped", MAPS, ["pmap"])
def test_replicas_pool_their_statistics(mapped):
    def compute_loss(params, x):
        return lax.pmean(compute_mlp_loss(params, x), "data")

    # A nonzero gradient does not block `dormancy`, so only pooled statistics protect unit 0.
    tx = make_reviving(loss=compute_loss, dormancy=1e-3)

    def run_replica(x):
        def differentiate(params, _):
            grads, stats = compute_gradients(params, x, compute_loss)
            return lax.pmean(grads, "data"), stats

        return train(tx, make_sign_params(), 2, differentiate=differentiate)[0]

    replicas = jax.device_get(mapped(run_replica)(SIGNED_BATCHES))
    for index in range(2):
        assert_only_unit_1_is_revived(jax.tree.map(lambda x, index=index: x[index], replicas))


@sample_cases("mapped", MAPS, ["vmap"])
@pytest.mark.slow
def test_independent_models_on_a_named_axis_are_not_pooled(mapped):
    tx = make_reviving()
    seeds = jax.tree.map(
        lambda *xs: jnp.stack(xs), make_mlp_params(0), make_mlp_params(1, ((0,), ()))
    )

    def run_seed(index):
        return train(tx, jax.tree.map(lambda x: x[index], seeds), 2)[1].revived

    assert mapped(run_seed)(np.arange(2)).tolist() == [3, 1]


LOW_OUTPUT_UNITS = {
    "ordinary weights": (1, 1, 1),
    "large outgoing weights": (1e5, 1, 0),
    "large weights in a later layer": (1, 1e5, 0),
}


@pytest.mark.parametrize(
    ("outgoing", "later", "revived"), LOW_OUTPUT_UNITS.values(), ids=LOW_OUTPUT_UNITS
)
def test_a_unit_with_small_outputs_is_revived_only_within_the_bound(outgoing, later, revived):
    def apply_model(params, x):
        hidden = jact.silu(x @ params["one"]["w"] + params["one"]["b"])
        return hidden @ params["two"]["w"] @ params["out"]["w"]

    def compute_loss(params, x):
        return ((apply_model(params, x) - 1) ** 2).mean()

    before = make_mlp_params(dead=((), ()))
    before["one"]["w"][:, 0] *= 0.1
    before["one"]["b"][0] = -14
    # Only unit 0 feeds feature 0 of the next layer.
    before["two"]["w"][:, 0] = np.eye(6)[0]
    before["two"]["w"][0] *= outgoing
    before["out"]["w"][0] *= later
    after, state = train(make_reviving(loss=compute_loss), before, 2, compute_loss)
    expected = apply_model(before, X)
    assert abs(apply_model(after, X) - expected).max() <= 1e-3 * abs(expected).max()
    assert state.revived == revived


@sample_cases("value", {"nan": np.nan, "inf": np.inf}, ["nan"])
def test_a_nonfinite_batch_leaves_utilities_finite(value):
    def differentiate(params, step):
        return compute_gradients(
            params, jnp.asarray(X).at[0, 0].add(jnp.where(step == 3, value, 0))
        )

    tx = make_reviving(optax.apply_if_finite(ADAM, 5), replacement_rate=0.05, maturity=5)
    params, state = train(tx, FRESH, 30, differentiate=differentiate)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((params, state.utilities)))
    assert state.revived > 0
