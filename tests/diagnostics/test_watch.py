"""`watch` counts correctly under every transformation, and preserves values and gradients."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import pallas
from jax.sharding import AxisType, NamedSharding

import jact
from jact.diagnostics import diagnose, watch

from .models import (
    X,
    apply_affine,
    apply_mlp,
    apply_stacked,
    assert_trees_close,
    compute_first_layer,
    compute_mlp_loss,
    find_indices,
    make_mlp_params,
    make_stacked_params,
    sample_cases,
    sample_normal,
)

PARAMS = make_mlp_params()


def apply_layer(params, x):
    return jact.relu(apply_affine(params["one"], x))


def make_mesh(kind=AxisType.Auto):
    return jax.make_mesh((2, 2), ("data", "model"), axis_types=(kind, kind))


def make_sharded_layer(weights, data, out, fn=apply_layer, **options):
    specs = {"one": {"w": P(None, weights), "b": P(weights)}}
    mapped = jax.shard_map(
        fn, mesh=make_mesh(), in_specs=(specs, P(data)), out_specs=out, **options
    )
    return lambda params, x: mapped({"one": params["one"]}, x)


def apply_with_custom_vjp(params, x):
    wrapped = jax.custom_vjp(apply_layer)
    wrapped.defvjp(lambda *a: (apply_layer(*a), a), lambda a, g: jax.vjp(apply_layer, *a)[1](3 * g))
    return wrapped(params, x)


def apply_with_custom_jvp(params, x):
    wrapped = jax.custom_jvp(apply_layer)
    wrapped.defjvp(lambda a, da: (apply_layer(*a), 3 * jax.jvp(apply_layer, a, da)[1]))
    return wrapped(params, x)


def apply_in_cond(params, x):
    return lax.cond(x[0, 0] < 99, apply_layer, lambda p, x: apply_affine(p["one"], x), params, x)


WRAPPED = {
    "plain": apply_layer,
    "jit": jax.jit(apply_layer),
    "checkpoint": jax.checkpoint(apply_layer),
    "cond": apply_in_cond,
    "vmap": jax.vmap(apply_layer, (None, 0)),
    "vmap of w @ x": jax.vmap(
        lambda p, x: jact.relu(p["one"]["w"].T @ x + p["one"]["b"]), (None, 0)
    ),
    "microbatches": lambda p, x: lax.map(lambda x: apply_layer(p, x), x.reshape(4, 6, 5)),
    "custom_vjp": apply_with_custom_vjp,
    "custom_jvp": apply_with_custom_jvp,
    "data parallel": make_sharded_layer(None, "data", P("data")),
    "tensor parallel": make_sharded_layer("model", "data", P("data", "model")),
    "unchecked shards": make_sharded_layer("model", None, P(None, "model"), check_vma=False),
    "cond in shards": make_sharded_layer(None, "data", P("data"), apply_in_cond),
}


def assert_counts(counts, outputs):
    np.testing.assert_array_equal(counts.samples, np.full(outputs.shape[1], len(outputs)))
    np.testing.assert_array_equal(counts.active, (outputs > 0).sum(0))
    np.testing.assert_allclose(counts.magnitude, outputs.sum(0), rtol=1e-5)


@sample_cases("fn", WRAPPED)
def test_counts_are_correct_and_value_and_gradient_are_unchanged(fn):
    def compute_loss(params, x):
        return (fn(params, x) ** 2).sum()

    (value, stats), grads = jax.jit(jax.value_and_grad(watch(compute_loss), has_aux=True))(
        PARAMS, X
    )
    assert_trees_close((value, grads), jax.jit(jax.value_and_grad(compute_loss))(PARAMS, X))
    assert list(stats) == ["one/relu"]
    assert_counts(stats["one/relu"], compute_first_layer(PARAMS))


@pytest.mark.parametrize("name", ["checkpoint", "cond", "microbatches", "tensor parallel"])
def test_gradient_magnitudes_propagate_through_transformations(name):
    report = diagnose(lambda p, x: (WRAPPED[name](p, x) ** 2).sum(), PARAMS, [X])
    np.testing.assert_allclose(
        report.sites[0].gradient, 2 * compute_first_layer(PARAMS).mean(0), rtol=1e-5
    )


def test_scan_has_per_layer_statistics():
    params = make_stacked_params()
    out, stats = jax.jit(watch(apply_stacked))(params, X)
    assert_trees_close(out, apply_stacked(params, X))
    x = X
    for i, (w, b) in enumerate(zip(params["layers"]["w"], params["layers"]["b"], strict=True)):
        x = np.maximum(x @ w + b, 0)
        assert_counts(jax.tree.map(lambda a, i=i: a[i], stats["layers/relu"]), x)


@pytest.mark.parametrize("iteration_count", [0, 3])
def test_while_sums_its_iterations(iteration_count):
    def apply_repeatedly(params, x, n):
        return lax.fori_loop(0, n, lambda i, total: total + apply_layer(params, x).sum(), 0.0)

    out, stats = jax.jit(watch(apply_repeatedly))(PARAMS, X, iteration_count)
    np.testing.assert_allclose(out, iteration_count * compute_first_layer(PARAMS).sum(), rtol=1e-5)
    assert_counts(stats["one/relu"], np.tile(compute_first_layer(PARAMS), (iteration_count, 1)))


def test_a_branch_not_taken_is_unreached_rather_than_dead():
    _, stats = jax.jit(watch(apply_in_cond))(PARAMS, X + 1000)
    assert stats["one/relu"].unreached.all()
    assert not stats["one/relu"].dead.any()


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_arrays_are_counted(kind):
    x = jax.device_put(X, NamedSharding(make_mesh(kind), P("data")))
    with jax.set_mesh(make_mesh(kind)):
        _, stats = jax.jit(watch(lambda p, x: jact.tanh(apply_layer(p, x))))(PARAMS, x)
    assert_counts(stats["one/relu"], compute_first_layer(PARAMS))


def test_mesh_does_not_leak_out_of_its_context():
    def compute_stats(x):
        return jax.jit(watch(lambda x: jact.swiglu(x, x + 1)))(x)[1]

    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        compute_stats(X)
    assert compute_stats(X)["swiglu"].samples.tolist() == [24] * 5


def test_statistics_add_across_batches_and_devices():
    def compute_device_stats(params, x):
        return lax.psum(watch(apply_mlp)(params, x)[1], "data")

    step = jax.jit(watch(apply_mlp))
    devices = jax.shard_map(
        compute_device_stats, mesh=make_mesh(), in_specs=(P(), P("data")), out_specs=P()
    )
    for stats in (sum(step(PARAMS, x)[1] for x in np.split(X, 3)), jax.jit(devices)(PARAMS, X)):
        assert_counts(stats["one/relu"], compute_first_layer(PARAMS))
    with pytest.raises(ValueError, match="same sites"):
        stats + watch(apply_layer)(PARAMS, X)[1]


def test_scalars_match_numpy_reference():
    scalars = jax.jit(lambda p, x: watch(apply_layer)(p, x)[1].scalars())(PARAMS, X)
    outputs = compute_first_layer(PARAMS)
    expected = {"dead": 2 / 6, "saturated": 0, "nonfinite": 0}
    expected |= {"active": (outputs > 0).mean(), "magnitude": outputs.mean()}
    scores = outputs.mean(0) / outputs.mean()
    expected |= {"dormant": (scores <= 0.025).mean(), "largest": outputs.max()}
    assert_trees_close(scalars, {f"one/relu/{key}": value for key, value in expected.items()})


IS_VALID = np.arange(6) < np.array([[6], [2], [0], [3]])
TOKENS = {
    "batch first": apply_layer,
    "flattened": lambda p, x: apply_layer(p, x.reshape(24, 5)),
    "time first": lambda p, x: apply_layer(p, x.swapaxes(0, 1)),
    "scan over time": lambda p, x: lax.map(lambda x: apply_layer(p, x), x.swapaxes(0, 1)),
    "shards": make_sharded_layer(None, "data", P("data")),
}


@sample_cases("fn", TOKENS)
def test_mask_excludes_padding(fn):
    padded = np.where(IS_VALID[..., None], X.reshape(4, 6, 5), np.nan)
    _, stats = jax.jit(watch(fn, mask=lambda p, x: jnp.isfinite(x[..., 0])))(PARAMS, padded)
    assert_counts(stats["one/relu"], compute_first_layer(PARAMS)[IS_VALID.ravel()])


def test_site_names_are_stable_under_filters_and_default_to_scopes():
    def apply_model(params, x):
        with jax.named_scope("stem"):
            x = jact.tanh(jact.tanh(x))
        return apply_mlp(params, x)

    def get_site_names(**patterns):
        return list(jax.eval_shape(watch(apply_model, **patterns), PARAMS, X)[1])

    assert get_site_names() == ["stem/tanh", "stem/tanh#2", "one/relu", "two/relu"]
    assert get_site_names(include="*#2") == ["stem/tanh#2"]
    assert get_site_names(include=["*/relu"], exclude="one*") == ["two/relu"]


def test_unit_shape_is_inferred():
    def get_unit_shape(fn, *args, **options):
        (counts,) = jax.eval_shape(watch(fn, **options), *args)[1].values()
        return counts.samples.shape

    w, heads = sample_normal(0, 5, 7), sample_normal(0, 5, 2, 3)
    assert get_unit_shape(lambda x: jact.relu((x @ w).T), X) == (7,)
    assert get_unit_shape(lambda w: jact.relu(X @ w), w) == (7,)
    assert get_unit_shape(lambda x: jact.relu(jnp.einsum("bi,ihk->hbk", x, heads)), X) == (2, 3)
    assert get_unit_shape(lambda x: jact.relu(x @ w[:, :1]), X) == (1,)
    assert get_unit_shape(jact.relu, X) == (5,)
    assert get_unit_shape(jact.relu, X, unit_axis=0) == (24,)


def test_non_array_arguments_and_results_are_preserved():
    def apply_model(x, activation, *, train):
        return {"y": activation(x) if train else x, "note": "kept"}

    out, stats = watch(apply_model)(X, jact.relu, train=True)
    assert out["note"] == "kept"
    np.testing.assert_array_equal(out["y"], np.maximum(X, 0))
    assert find_indices(stats["relu"].dead) == []


def test_opaque_regions_are_listed_as_unseen():
    def run_kernel(x, out):
        out[...] = jnp.tanh(x[...])

    def apply_model(x):
        result_spec = jax.ShapeDtypeStruct(x.shape, x.dtype)
        x = pallas.pallas_call(run_kernel, result_spec, interpret=True)(x)
        return jact.maxout(jact.relu(jax.pure_callback(np.tanh, result_spec, x)), 5)

    _, stats = jax.eval_shape(watch(apply_model), X)
    assert list(stats) == ["relu"]
    for name, line in zip(["pallas_call", "pure_callback", "maxout"], stats.unseen, strict=True):
        assert name in line


@pytest.mark.parametrize(
    ("fn", "options", "error", "message"),
    [
        (lambda p, x: jact.log_softmax(x), {}, ValueError, "found no activation"),
        (jax.grad(compute_mlp_loss), {}, ValueError, r"grad\(watch\(f\)\)"),
        (apply_mlp, {"include": "gelu"}, ValueError, "The sites are one/relu, two/relu"),
        (apply_mlp, {"exclude": 3}, TypeError, "exclude must be a pattern"),
        (apply_mlp, {"mask": X > 0}, TypeError, "mask must be a function"),
        (apply_mlp, {"mask": lambda p, x: x[:, 0]}, TypeError, "must return booleans"),
        (apply_mlp, {"mask": lambda p, x: x[:9, 0] > 0}, ValueError, "does not fit one/relu"),
        (apply_mlp, {"unit_axis": 2}, ValueError, "out of range for one/relu"),
        (apply_mlp, {"saturation": 5}, ValueError, "saturation must be"),
        (PARAMS, {}, TypeError, "fn must be a function"),
    ],
)
def test_invalid_argument_raises(fn, options, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(watch(fn, **options), PARAMS, X)


def test_unused_statistics_add_no_flops():
    def count_flops(loss):
        return jax.jit(jax.grad(loss)).lower(PARAMS, X).compile().cost_analysis()["flops"]

    assert count_flops(lambda p, x: watch(compute_mlp_loss)(p, x)[0]) == count_flops(
        compute_mlp_loss
    )


def test_imports_are_lazy():
    script = (
        "import sys, jact; assert 'jact.diagnostics' not in sys.modules; import jact.diagnostics; "
        "assert not {'rich', 'matplotlib', 'optax', 'flax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
