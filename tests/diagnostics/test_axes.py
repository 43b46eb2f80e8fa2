"""Unit axes and mask axes are propagated through the jaxpr."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from jax import P, lax
from jax.sharding import AxisType

import jact
from jact.diagnostics import diagnose, watch

from .models import X, apply_affine, find_indices, make_dense_params, sample_cases, sample_normal

NODES, EDGES = sample_normal(0, 50, 5), abs(sample_normal(1, 50, 50))
IMAGES = sample_normal(2, 4, 3, 5, 5)
LAYER = make_dense_params(3, 5, 8, [2])
KERNEL = {"w": sample_normal(4, 8, 3, 3, 3), "b": LAYER["b"]}


def apply_conv(p, x):
    return lax.conv(x, p["w"], (1, 1), "SAME") + p["b"][:, None, None]


def apply_with_psum_scatter(p, x):
    def run_shard(p, x):
        z = lax.psum_scatter(x @ p["w"], "model", scatter_dimension=1, tiled=True)
        return jact.relu(z + p["b"])

    mesh = jax.make_mesh((2,), ("model",), axis_types=(AxisType.Auto,))
    specs = {"w": P("model"), "b": P("model")}, P(None, "model")
    mapped = jax.shard_map(run_shard, mesh=mesh, in_specs=specs, out_specs=P(None, "model"))
    return mapped({"w": p["w"][:4], "b": p["b"]}, x[:, :4])


def make_resize_model(method):
    return lambda p, x: jact.relu(jax.image.resize(apply_conv(p, x), (4, 8, 10, 10), method))


def apply_message_passing(p, x):
    sent = (x @ p["w"])[np.arange(70) % 50]
    return jact.relu(jax.ops.segment_sum(sent, np.arange(70) % 8, 8) + p["b"])


EIGHT_UNITS = {
    "graph": (lambda p, d: jact.relu(d[0] @ (d[1] @ p["w"]) + p["b"]), LAYER, (EDGES, NODES)),
    "fixed graph": (lambda p, x: jact.relu(EDGES @ (x @ p["w"]) + p["b"]), LAYER, NODES),
    "messages": (apply_message_passing, LAYER, NODES),
    "linear resize": (make_resize_model("linear"), KERNEL, IMAGES),
    "nearest resize": (make_resize_model("nearest"), KERNEL, IMAGES),
    "flatten": (lambda p, x: jact.relu(apply_conv(p, x).reshape(4, -1)), KERNEL, IMAGES),
    "flatten all": (
        lambda p, x: jact.relu(apply_conv(p, x).swapaxes(1, 3).ravel()),
        KERNEL,
        IMAGES,
    ),
    "psum_scatter": (apply_with_psum_scatter, LAYER, X),
    "cumsum": (lambda p, x: jact.relu(jnp.cumsum(apply_affine(p, x).T, 1)), LAYER, X),
    "token mixing": (lambda p, x: jact.relu(apply_affine(p, (x @ x.T @ x).T)), LAYER, X[:5]),
    "bias alone": (lambda p, x: jact.relu(x + p["b"][:, None]), LAYER, sample_normal(0, 8, 9)),
    "look-up": (lambda p, i: jact.relu((p["w"] + p["b"])[i].T), LAYER, np.arange(5)),
}


@sample_cases("case", list(EIGHT_UNITS))
def test_unit_axis_is_inferred(case):
    fn, params, batch = EIGHT_UNITS[case]
    report = diagnose(fn, params, [batch])
    assert (report.sites[0].dead.shape, report.unseen) == ((8,), ())
    assert report.sites[0].dead[2]
    assert report.sites[0].dead.sum() == 1


def test_bias_resolves_ambiguous_unit_axis():
    def apply_model(w, edges, x, b):
        return jact.relu(edges @ (x @ w) + b)

    assert find_indices(
        watch(apply_model)(LAYER["w"], EDGES, NODES, LAYER["b"])[1]["relu"].dead
    ) == [2]
    with pytest.raises(ValueError, match=r"cannot tell which axis of relu.*unit_axis"):
        watch(apply_model)(LAYER["w"], EDGES, NODES, 0.0)
    _, stats = watch(apply_model, unit_axis={"relu": 1})(LAYER["w"], EDGES, NODES, 0.0)
    assert stats["relu"].dead.shape == (8,)
    with pytest.raises(ValueError, match="unit_axis names 'gelu'"):
        watch(apply_model, unit_axis={"gelu": 1})(LAYER["w"], EDGES, NODES, 0.0)


def test_unknown_primitive_axes_are_inferred_only_from_unique_sizes():
    def trace_through_callback(shape):
        def apply_model(p, x):
            result_spec = jax.ShapeDtypeStruct(shape, x.dtype)
            return jact.relu(
                jax.pure_callback(np.transpose, result_spec, jact.tanh(apply_affine(p, x)))
            )

        return jax.eval_shape(watch(apply_model), LAYER, X)[1]

    assert list(trace_through_callback((8, 24)).values())[1].samples.shape == (8,)
    with pytest.raises(ValueError, match="unit_axis"):
        trace_through_callback((8, 8))
    assert (
        "its units cannot be followed through pure_callback"
        in trace_through_callback((3, 3)).unseen[-1]
    )


def make_expert_params(seed=0):
    weights = abs(sample_normal(seed, 4, 5, 6))
    weights[1] *= -1
    return {"experts": weights}


def apply_expert(p, x, expert):
    return jact.relu(x @ p["experts"][expert])


SIZES = np.array([10, 6, 0, 8])
ROUTED = {
    "ragged": lambda p, d: jact.relu(lax.ragged_dot(d["x"], p["experts"], d["sizes"])),
    "sorted": lambda p, d: jact.relu(
        lax.ragged_dot(
            jnp.repeat(d["x"][::2], 2, 0)[jnp.argsort(d["ids"])], p["experts"], d["sizes"]
        )
    ),
    "mapped": lambda p, d: jax.vmap(apply_expert, (None, 0, 0))(p, d["x"], d["ids"]),
    "scanned": lambda p, d: lax.map(lambda row: apply_expert(p, *row), (d["x"], d["ids"])),
    "gathered": lambda p, d: jact.relu(jnp.einsum("bi,bio->bo", d["x"], p["experts"][d["ids"]])),
}


@sample_cases("fn", ROUTED)
def test_each_expert_has_its_own_units(fn):
    batch = {"x": abs(X), "sizes": SIZES, "ids": np.repeat(np.arange(4), SIZES)}
    report = diagnose(lambda p, d: fn(p, d).sum(), make_expert_params(), [batch])
    site = report["experts/relu"]
    np.testing.assert_array_equal(site.samples, np.tile(SIZES[:, None], 6))
    assert (find_indices(site.dead.all(1)), find_indices(site.unreached.all(1))) == ([1], [2])
    assert site.dead.sum() == 6
    np.testing.assert_allclose(site.gradient[:, 0], [1, 0, 0, 1])
    assert "No problems" not in str(report)


def test_a_soft_cap_on_attention_logits_has_a_unit_for_each_head():
    def apply_model(p, x):
        q, k = (jnp.einsum("bti,ihd->bthd", x, p[name]) for name in "qk")
        return jact.soft_cap(jnp.einsum("bqhd,bkhd->bhqk", q, k), 30.0)

    params = {"q": sample_normal(0, 5, 3, 4), "k": sample_normal(1, 5, 3, 4)}
    (site,) = diagnose(apply_model, params, [X.reshape(4, 6, 5), X.reshape(2, 12, 5)]).sites
    assert site.samples.tolist() == [4 * 6 * 6 + 2 * 12 * 12] * 3


def test_concatenated_weights_preserve_site_names():
    cell, carry = linen.OptimizedLSTMCell(4), (sample_normal(0, 24, 4),) * 2
    variables = jax.eval_shape(cell.init, jax.random.key(0), carry, X)
    names = list(jax.eval_shape(watch(cell.apply), variables, carry, X)[1])
    assert {"ii/sigmoid", "if/sigmoid", "ig/tanh", "io/sigmoid"} < set(names)


def apply_layer(p, x):
    return jact.relu(apply_affine(p, x))


MASKED = {
    "time major": lambda p, x: apply_layer(p, x.swapaxes(0, 1)),
    "flattened time major": lambda p, x: apply_layer(p, x.swapaxes(0, 1).reshape(-1, 5)),
    "scan over time": lambda p, x: lax.map(lambda x: apply_layer(p, x), x.swapaxes(0, 1)),
    "scan over examples": lambda p, x: lax.map(lambda x: apply_layer(p, x), x),
    "reversed": lambda p, x: apply_layer(p, x[:, ::-1]),
    "chunks": lambda p, x: lax.map(lambda x: apply_layer(p, x), x.reshape(-1, 2, 5)),
    "vmap": lambda p, x: jax.vmap(apply_layer, (None, 1))(p, x),
}


def make_padded_batch(batch, length):
    is_valid = np.arange(length) < 1 + np.arange(batch)[:, None] % 2
    return is_valid, np.where(is_valid[..., None], sample_normal(0, batch, length, 5), np.nan)


def assert_masked_counts(stats, is_valid, x):
    (counts,) = stats.values()
    np.testing.assert_array_equal(counts.samples, is_valid.sum())
    np.testing.assert_allclose(
        counts.magnitude, np.maximum(apply_affine(LAYER, x[is_valid]), 0).sum(0), 1e-5
    )


@sample_cases("fn", MASKED)
@pytest.mark.parametrize("batch", [1, 4])
def test_mask_axes_propagate_with_data(fn, batch):
    is_valid, x = make_padded_batch(batch, 4)
    _, stats = jax.jit(watch(fn, mask=lambda p, x: x[..., 0] == x[..., 0]))(LAYER, x)
    assert_masked_counts(stats, is_valid, x)


@sample_cases("fn", MASKED)
def test_separate_mask_is_aligned_by_size_only_if_unambiguous(fn):
    def compute_stats(is_valid, x, **options):
        watched = watch(lambda p, x, _: fn(p, x), mask=lambda p, x, is_valid: is_valid, **options)
        return jax.jit(watched)(LAYER, x, is_valid)[1]

    for batch in (1, 3):
        is_valid, x = make_padded_batch(batch, 4)
        assert_masked_counts(compute_stats(is_valid, x), is_valid, x)
    assert_masked_counts(compute_stats(is_valid.T, x), is_valid, x)
    assert_masked_counts(compute_stats(is_valid.ravel(), x), is_valid, x)
    is_valid, x = make_padded_batch(4, 4)
    with pytest.raises(ValueError, match=r"more than one way.*mask_axes"):
        compute_stats(is_valid, x)
    assert_masked_counts(compute_stats(is_valid.T, x, mask_axes=(1, 0)), is_valid, x)


def test_loss_aligns_separate_mask_with_data():
    def compute_loss(p, x, is_valid):
        return jnp.where(is_valid.T, MASKED["time major"](p, x).sum(-1), 0).sum()

    is_valid, x = make_padded_batch(4, 4)
    assert_masked_counts(
        watch(compute_loss, mask=lambda p, x, is_valid: is_valid)(LAYER, x, is_valid)[1],
        is_valid,
        x,
    )


def test_mask_applies_to_sliced_and_pooled_sequences():
    is_valid, x = make_padded_batch(4, 6)
    options = {"mask": lambda p, x: x[..., 0] == x[..., 0]}
    _, stats = watch(lambda p, x: apply_layer(p, x[:, 1:]), **options)(LAYER, x)
    assert_masked_counts(stats, is_valid[:, 1:], x[:, 1:])
    _, stats = watch(lambda p, x: apply_layer(p, jnp.nanmean(x, 1)), **options)(LAYER, x)
    assert stats["w/relu"].samples[0] == 4


SHIFTS = {
    "dynamic_slice": lambda t: lax.dynamic_slice_in_dim(jnp.pad(t, ((0, 0), (1, 0))), 0, 5, 1),
    "negative index": lambda t: lax.dynamic_slice_in_dim(t, -4, 4, 1),
    "dynamic_update_slice": lambda t: lax.dynamic_update_slice(
        jnp.zeros_like(t), t[:, :-1], (0, 1)
    ),
    "at": lambda t: jnp.zeros_like(t).at[:, 1:].set(t[:, :-1]),
}


@pytest.mark.parametrize("shift", SHIFTS.values(), ids=SHIFTS)
def test_mask_aligns_with_shifted_tokens(shift):
    params, tokens = (
        LAYER | {"table": sample_normal(0, 9, 5)},
        np.array([[1, 2, 3, 0, 0], [4, 5, 0, 0, 6]]),
    )
    watched = watch(
        lambda p, t: apply_layer(p, p["table"][shift(t)]), mask=lambda p, t: shift(t) > 0
    )
    shifted = np.asarray(shift(tokens))
    assert_masked_counts(jax.jit(watched)(params, tokens)[1], shifted > 0, params["table"][shifted])


def test_mask_applies_to_dynamic_slice_at_constant_index():
    is_valid, x = make_padded_batch(4, 6)
    watched = watch(
        lambda p, x: apply_layer(p, lax.dynamic_slice_in_dim(x, 1, 4, 1)),
        mask=lambda p, x: x[..., 0] == x[..., 0],
    )
    assert_masked_counts(jax.jit(watched)(LAYER, x)[1], is_valid[:, 1:5], x[:, 1:5])


def test_site_without_mask_alignment_is_unseen():
    def apply_model(p, x):
        return apply_layer(p, x), jact.tanh(apply_affine(p, x[jnp.argsort(x[:, 0])]))

    report = diagnose(
        apply_model, {"w": LAYER["w"], "b": jnp.ones(8)}, [X], mask=lambda p, x: x[:, 1] > 0
    )
    assert [site.name for site in report.sites] == ["w/relu"]
    assert "w/tanh, because the mask cannot be applied" in report.unseen[0]
    assert "No problems" not in str(report)
