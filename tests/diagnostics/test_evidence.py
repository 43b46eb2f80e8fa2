"""`revive` verifies the model's outputs, and advice depends on the measured statistics."""

import contextlib
import cProfile
import pickle
import pstats

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from jax import P, lax
from jax.sharding import AxisType

import jact
from jact.diagnostics import RevivalWarning, diagnose, revive, reviving, watch

from .models import (
    X,
    apply_affine,
    apply_mlp,
    apply_stacked,
    assert_trees_close,
    compute_first_layer,
    compute_mlp_loss,
    find_indices,
    make_dense_params,
    make_mlp_params,
    make_stacked_params,
    sample_cases,
    sample_normal,
)

FRESH = make_mlp_params(9, dead=((), ()))


def test_dead_unit_with_large_outgoing_weights_is_skipped():
    def apply_model(p, x):
        return apply_mlp(p, x, jact.silu)

    params = make_mlp_params()
    params["two"]["w"][:, 2], params["two"]["b"][2], params["out"]["w"][2] = 0, -12, 1e4
    report = diagnose(apply_model, params, [X])
    assert (find_indices(report["two/silu"].dead), report["two/silu"].obstacle) == ([2], None)
    with pytest.warns(
        RevivalWarning, match=r"left two/silu as it was.*moves the outputs by [\d.]+%"
    ):
        revived, _ = revive(report, params, FRESH)
    assert revived["one"]["b"].tolist() == [0.5] * 6, "the other site is still revived"
    assert_trees_close(apply_model(revived, X), apply_model(params, X))


def test_stale_report_does_not_change_outputs():
    report, recovered = (
        diagnose(apply_mlp, make_mlp_params(), [X]),
        make_mlp_params(dead=((), (2,))),
    )
    with pytest.warns(RevivalWarning, match="left one/relu"):
        revived, _ = revive(report, recovered, FRESH)
    assert_trees_close(apply_mlp(revived, X), apply_mlp(recovered, X), 0)


def test_revive_verifies_outputs_on_given_batches():
    report = diagnose(apply_mlp, make_mlp_params(), [X])
    with pytest.warns(RevivalWarning, match="moves the outputs"):
        revive(report, make_mlp_params(), FRESH, batches=[X, 1000 * X])


def test_output_check_ignores_masked_samples():
    x = np.concatenate([X, 1000 * X])
    report = diagnose(apply_mlp, make_mlp_params(), [x], mask=lambda p, x: abs(x).max(1) < 10)
    revived, _ = revive(report, make_mlp_params(), FRESH)
    assert revived["one"]["b"].min() == 0.5
    assert_trees_close(apply_mlp(revived, X), apply_mlp(make_mlp_params(), X), 0)


@pytest.mark.slow
def test_batch_norm_over_mapped_axis_is_revived():
    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.BatchNorm(use_running_average=False, axis_name="batch")(linen.Dense(4)(x))
            return linen.Dense(2)(linen.relu(x))

    def apply_model(variables, x):
        def apply_to_example(x):
            return Model().apply(variables, x, mutable="batch_stats")

        return jax.vmap(apply_to_example, out_axes=(0, None), axis_name="batch")(x)

    variables, fresh = (Model().init(jax.random.key(k, impl="rbg"), X) for k in range(2))
    variables["params"]["BatchNorm_0"]["bias"] = np.float32([0, -100, 0, 0])
    revived, _ = revive(diagnose(apply_model, variables, [X]), variables, fresh)
    assert not revived["params"]["BatchNorm_0"]["bias"].any()
    assert_trees_close(apply_model(revived, X)[0], apply_model(variables, X)[0])


def test_revive_under_jit_raises_and_suggests_reviving():
    report = diagnose(apply_mlp, make_mlp_params(), [X])
    with pytest.raises(TypeError, match=r"diagnostics\.reviving"):
        jax.jit(lambda params: revive(report, params, FRESH))(make_mlp_params())


def test_pickled_report_prints_but_cannot_be_revived():
    report = diagnose(lambda p, x: apply_mlp(p, x), make_mlp_params(), [X])
    stored = pickle.loads(pickle.dumps(report))
    assert str(stored) == str(report)
    with pytest.raises(ValueError, match="Call diagnose again"):
        revive(stored, make_mlp_params(), FRESH)


def compute_residual_loss(params, x):
    x = jact.relu(apply_affine(params["stem"], x))
    for block in params["blocks"]:
        x = jact.relu(x + apply_affine(block["out"], jact.relu(apply_affine(block["in"], x))))
    return (x**2).mean()


@pytest.mark.parametrize("scale", [0, 1e-6])
def test_zero_initialized_residual_branch_gets_no_advice(scale):
    scaled_layer = jax.tree.map(lambda x: scale * x, make_dense_params(0, 5, 5))
    blocks = [{"in": make_dense_params(k, 5, 5), "out": scaled_layer} for k in (1, 2)]
    assert (
        diagnose(
            compute_residual_loss, {"stem": make_dense_params(3, 5, 5), "blocks": blocks}, [X]
        ).advice
        == []
    )


def test_a_target_network_has_no_vanishing_gradient():
    def compute_loss(params, x):
        return (lax.stop_gradient(apply_mlp(params, x + 1)) * apply_mlp(params, x)).mean()

    assert not any(site.vanishing for site in diagnose(compute_loss, FRESH, [X]).sites)


def get_deep_network_advice(block):
    def compute_loss(params, x):
        for layer in params:
            x = block(layer, x)
        return jact.tanh(x).sum()

    params = [{"w": 0.1 * sample_normal(k, 5, 5), "b": np.zeros(5, np.float32)} for k in range(6)]
    return " ".join(diagnose(compute_loss, params, [X]).advice)


@pytest.mark.slow
def test_advice_omits_existing_residuals_and_normalization():
    def apply_plain_block(p, x):
        return jact.sigmoid(apply_affine(p, x))

    def apply_normalized_residual_block(p, x):
        return jact.sigmoid(
            apply_affine(p, x + apply_affine(p, jact.tanh(jax.nn.standardize(x))) / 100)
        )

    assert "add residual connections, or add normalisation" in get_deep_network_advice(
        apply_plain_block
    )
    assert "The gradient vanishes" in (
        advice := get_deep_network_advice(apply_normalized_residual_block)
    )
    assert "residual" not in advice
    assert "normalis" not in advice


@pytest.mark.parametrize(
    ("copies", "expected_text"), [(1, "diagnose more data"), (50, "can replace them")]
)
def test_advice_reports_sample_count(copies, expected_text):
    (line,) = diagnose(apply_mlp, make_mlp_params(), [X] * copies, include="one/*").advice
    assert f"This rests on {24 * copies:,} samples" in line
    assert expected_text in line


def test_a_loss_with_aux_has_gradients():
    with_aux = diagnose(lambda p, x: (compute_mlp_loss(p, x), {"x": x}), make_mlp_params(), [X])
    without_aux = diagnose(compute_mlp_loss, make_mlp_params(), [X])
    np.testing.assert_allclose(with_aux.sites[0].gradient, without_aux.sites[0].gradient)


@contextlib.contextmanager
def record_compilations():
    events = []

    def record_event(event, duration, **_):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


def test_a_model_is_compiled_once_and_its_closure_is_read_each_time():
    with record_compilations() as events:
        for k in range(5):
            shift = np.full(5, k, np.float32)
            report = diagnose(
                lambda p, x, s=shift: 7 * compute_mlp_loss(p, x + s), make_mlp_params(k), [X]
            )
            expected = compute_first_layer(make_mlp_params(k), X + shift).max(0)
            np.testing.assert_allclose(report.sites[0].largest, expected, rtol=1e-5)
    assert len(events) == 1


@pytest.mark.slow
def test_call_count_is_linear_in_scan_depth():
    def count_calls(depth):
        params = make_stacked_params(dead=[(0,)] * depth)
        report = diagnose(apply_stacked, params, [X])
        with cProfile.Profile() as profile:
            assert report.sites[0].obstacle is None
        return pstats.Stats(profile).total_calls

    assert count_calls(400) < 10.5 * count_calls(40)


FLAGS = [
    flag for flag in ("jax_remat3", "jax_scan3", "jax_custom_jvp3") if flag in jax.config.values
]


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.slow
def test_report_is_unchanged_under_upgrade_flag(flag):
    def compute_loss(params, x):
        block = jax.checkpoint(lambda x, layer: (jax.nn.relu(apply_affine(layer, x)), None))
        return jact.gelu(apply_affine(params["out"], lax.scan(block, x, params["layers"])[0])).sum()

    expected, before = diagnose(compute_loss, make_stacked_params(), [X]), jax.config.values[flag]
    jax.config.update(flag, True)
    try:
        report = diagnose(compute_loss, make_stacked_params(), [X])
    finally:
        jax.config.update(flag, before)
    assert report.unseen == ()
    assert report.scalars() == pytest.approx(expected.scalars())


@pytest.mark.slow
def test_per_layer_scalars_match_report():
    params = make_stacked_params(dead=((), range(5), ()))
    scalars = jax.jit(lambda p, x: watch(apply_stacked)(p, x)[1].scalars())(params, X)
    assert [scalars[f"layers/relu[{i}]/dead"] for i in range(3)] == [0, 1, 0]
    assert scalars["layers/relu/dead"] == pytest.approx(1 / 3)
    expected = {key: float(x) for key, x in scalars.items()}
    assert diagnose(apply_stacked, params, [X]).scalars() == pytest.approx(expected)


def test_moving_average_weights_sums_and_preserves_maximum():
    small, large = (watch(apply_mlp)(make_mlp_params(), x)[1] for x in (X, 2 * X))
    average = jax.jit(lambda a, b: np.float32(0.9) * a + b * 0.1)(small, large).scalars()
    outputs = [compute_first_layer(make_mlp_params(), x) for x in (X, 2 * X)]
    expected = 0.9 * outputs[0].mean() + 0.1 * outputs[1].mean()
    assert average["one/relu/magnitude"] == pytest.approx(expected)
    assert average["one/relu/largest"] == pytest.approx(outputs[1].max())
    assert (small / 2)["one/relu"].samples[0] == 12


@pytest.mark.slow
def test_psum_reduces_largest_by_maximum():
    def compute_device_stats(x):
        return watch(apply_mlp)(make_mlp_params(), x)[1].psum("data")

    stats = jax.vmap(compute_device_stats, out_axes=None, axis_name="data")(
        jnp.reshape(X, (4, 6, 5))
    )
    np.testing.assert_allclose(
        stats["one/relu"].largest, compute_first_layer(make_mlp_params()).max(0), 1e-6
    )


def compute_attention_loss(params, x):
    hidden = jax.nn.silu(x @ params["w"] + params["b"][None, None]) * (x @ params["w"])
    y = jnp.einsum("bth,ho->bto", hidden, params["v"], out_sharding=jax.typeof(x).sharding)
    return (jax.nn.softmax(y @ y.mT) @ y).mean()


@sample_cases("setting", ["strict", "explicit mesh"], ["explicit mesh"])
def test_diagnostics_support_strict_checks_and_explicit_mesh(setting):
    params, x = make_dense_params(0, 5, 8, [1]) | {"v": sample_normal(1, 8, 3)}, X.reshape(4, 6, 5)
    fresh, sgd = make_dense_params(2, 5, 8) | {"v": sample_normal(3, 8, 3)}, optax.sgd(1e-3, 0.9)
    mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(AxisType.Explicit,) * 2)
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.set_mesh(mesh))
        if setting == "strict":
            stack.enter_context(jax.numpy_dtype_promotion("strict"))
            stack.enter_context(jax.numpy_rank_promotion("raise"))
            stack.enter_context(jax.checking_leaks())
        else:
            specs = {"w": P(None, "model"), "b": P("model"), "v": P("model")}
            params, x = jax.device_put((params, x), (specs, P("data")))
        report = diagnose(compute_attention_loss, params, [x], mask=lambda p, x: x[..., 0] > 0)
        revived, _ = revive(report, params, fresh, optimizer=sgd, opt_state=sgd.init(params))
        options = {"key": jax.random.key(0), "every": 1, "replacement_rate": 1e-3}
        tx = reviving(sgd, compute_attention_loss, lambda key: fresh, x, **options)

        @jax.jit
        def run_step(params, x):
            _, stats = jax.grad(watch(jact.swap(compute_attention_loss)), has_aux=True)(params, x)
            return stats.scalars(), jax.grad(watch(compute_attention_loss), has_aux=True)(params, x)

        scalars, (grads, stats) = run_step(params, x)
        _, state = jax.jit(tx.update)(grads, tx.init(params), params, stats=stats)
    assert report["w/silu"].samples[0] == np.sum(X[:, 0] > 0)
    assert (np.min(revived["b"]), scalars["w/swiglu/dead"], state.revived) == (0.5, 1 / 8, 1)
