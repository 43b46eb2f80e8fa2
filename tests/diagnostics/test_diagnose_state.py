"""`diagnose` runs stateful models as in training, without mutating their state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.extend.core import Primitive

import jact
from jact.diagnostics import diagnose, revive, watch

from .models import (
    X,
    apply_affine,
    apply_mlp,
    assert_trees_close,
    compute_mlp_loss,
    find_indices,
    make_mlp_params,
)
from .training import FRESH, KEY, find_zero_rows


def copy_state(tree):
    def copy_leaf(x):
        x = x[...]
        return np.array(jax.random.key_data(x) if x.dtype == KEY.dtype else x)

    return [copy_leaf(x) for x in jax.tree.leaves(nnx.state(tree))]


@pytest.mark.parametrize("container", ["model", "model of references", "batch"])
def test_dropout_masks_match_consecutive_calls(container):
    with nnx.var_defaults(ref=container == "model of references"):
        rngs = nnx.Rngs(KEY)
        dropout = nnx.Dropout(0.5, rngs=None if container == "batch" else rngs)
        model = nnx.Dict(linear=nnx.Linear(5, 32, rngs=rngs), dropout=dropout)
    model.linear.bias[...] = jnp.full(32, 100.0)

    def apply_model(model, batch):
        return nnx.relu(model.dropout(model.linear(batch[0]), rngs=batch[1]))

    batches = [(x[None], rngs if container == "batch" else None) for x in X]
    before = copy_state((model, rngs))
    report = diagnose(lambda *args: apply_model(*args).sum(), model, batches)
    assert_trees_close(copy_state((model, rngs)), before, 0)
    outputs = np.concatenate([apply_model(model, batch) for batch in batches])
    np.testing.assert_allclose(report.sites[0].activity, (outputs > 0).mean(0))
    assert (report.sites[0].name, report.sites[0].dead.sum()) == ("linear/relu", 0)


@pytest.mark.parametrize("is_default", [False, True])
def test_an_nnx_model_of_references_is_unchanged_and_can_be_revived(is_default):
    def make_model():
        with nnx.var_defaults(ref=True):
            rngs = nnx.Rngs(KEY)
            layers = nnx.Linear(5, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
            return nnx.Sequential(*layers, nnx.relu, nnx.Linear(4, 2, rngs=rngs))

    model = make_model()
    model.layers[1].bias[...] = jnp.array([0.0, -100.0, 0.0, 0.0])
    before = copy_state(model)
    with nnx.var_defaults(ref=is_default):
        revived, _ = revive(diagnose(lambda m, x: m(x), model, [X, X]), model, make_model())
    assert find_zero_rows(revived.layers[3].kernel[...]) == [1]
    revived(X)
    assert_trees_close(copy_state(model), before, 0)


@pytest.mark.parametrize("container", ["params", "batch", "closure"])
def test_a_reference_is_copied(container):
    counter = jax.new_ref(jnp.zeros(()))

    def compute_loss(params, batch):
        reference = {"params": params, "batch": batch}.get(container, {"counter": counter})[
            "counter"
        ]
        hidden = jact.relu(apply_affine(params["one"], batch["x"]) + reference[...])
        loss = apply_affine(params["two"], hidden).sum()
        reference[...] += 1 + 0 * loss
        return loss

    params, batch = make_mlp_params() | {"counter": counter}, {"x": X, "counter": counter}
    report = diagnose(compute_loss, params, [batch] * 3)
    expected = np.maximum(apply_affine(params["one"], X) + 2, 0).max(0)
    np.testing.assert_allclose(report.sites[0].largest, expected, rtol=1e-6)
    assert report.sites[0].gradient is not None
    assert find_zero_rows(revive(report, params, FRESH)[0]["two"]["w"]) == [1, 4]
    assert counter[...] == 0


def make_vjp_scaler(scale):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (scale * cotangent,))
    return function


def make_jvp_scaler(scale):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (primals[0], np.full(3, scale, "f") * tangents[0]))
    return function


@pytest.mark.parametrize("make_scaler", [make_vjp_scaler, make_jvp_scaler])
def test_custom_derivative_rules_do_not_share_cached_results(make_scaler):
    def measure_gradient(scale):
        report = diagnose(
            lambda p, x: make_scaler(scale)(apply_mlp(p, x)).sum(), make_mlp_params(), [X]
        )
        return report.sites[0].gradient

    np.testing.assert_allclose(measure_gradient(1.0), 1024 * measure_gradient(2**-10), rtol=1e-6)


def test_an_error_in_a_derivative_rule_is_raised():
    def raise_error(_, cotangent):
        raise ValueError("the rule is broken")

    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), raise_error)
    with pytest.raises(ValueError, match="the rule is broken"):
        diagnose(lambda p, x: function(compute_mlp_loss(p, x)), make_mlp_params(), [X])


no_rule_p = Primitive("no_rule")
no_rule_p.def_abstract_eval(lambda x: x)
NO_REVERSE_MODE = {
    "pure_callback": lambda y: jax.pure_callback(np.tanh, jax.ShapeDtypeStruct((), y.dtype), y),
    "no_rule": no_rule_p.bind,
}


@pytest.mark.parametrize("name", NO_REVERSE_MODE)
def test_primitive_without_reverse_mode_is_reported(name):
    report = diagnose(
        lambda p, x: NO_REVERSE_MODE[name](compute_mlp_loss(p, x)), make_mlp_params(), [X]
    )
    assert find_indices(report.sites[0].dead) == [1, 4]
    assert report.unseen[-1].startswith("gradients, because")
    assert name in report.unseen[-1]


def test_long_moving_average_retains_early_activity():
    active, inactive = (
        jax.jit(watch(apply_mlp))(params, X)[1] for params in (FRESH, make_mlp_params())
    )
    unreached = 0 * inactive
    for later in (inactive, unreached):
        average = jax.lax.fori_loop(0, 5000, lambda _, s, x=later: 0.9 * s + 0.1 * x, active)
        assert not average["one/relu"].dead.any()
        assert not average["one/relu"].unreached.any()
        assert np.all(average["one/relu"].largest >= 0.999 * active["one/relu"].largest)
    assert find_indices((0.5 * inactive)["one/relu"].dead) == [1, 4]
    assert unreached["one/relu"].unreached.all()


@pytest.mark.parametrize("mask", [None, lambda params, x: jnp.ones(len(x), bool)])
def test_sample_count_does_not_overflow_int32(mask):
    def count_samples(x):
        x = jnp.broadcast_to(x, (2, 2**16, 2**15, 5))
        return watch(apply_mlp, mask=mask)(FRESH, x)[1]["one/relu"].samples

    # The sample count does not depend on the activations, so they are never computed.
    assert jax.jit(count_samples)(X[0]).tolist() == [2**32] * 6
