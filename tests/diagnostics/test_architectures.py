"""Grouped convolutions, squeeze-and-excitation gates, collectives and annotations are revivable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import layout, xla_metadata

import jact
from jact.diagnostics import diagnose, revive

from .models import (
    X,
    apply_affine,
    assert_trees_close,
    compute_mlp_loss,
    make_dense_params,
    make_mlp_params,
    sample_cases,
    sample_normal,
)
from .training import FRESH, find_zero_rows

IMAGES = 3 * sample_normal(0, 4, 5, 5, 2)


def convolve(x, kernel, group_count=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=numbers, feature_group_count=group_count
    )


# The group count, the stored kernel's shape, and its entries that input channel 4 of 6 feeds.
KERNELS = {
    "depthwise": (6, (3, 3, 1, 6), np.s_[:, :, :, 4]),
    "reshaped depthwise": (6, (3, 3, 6, 1), np.s_[:, :, 4]),
    "depth multiplier": (6, (3, 3, 6, 2), np.s_[:, :, 4]),
    "two groups": (2, (3, 3, 3, 8), np.s_[:, :, 1, 4:]),
}


@sample_cases("case", KERNELS, ["depth multiplier", "two groups"])
def test_a_unit_before_a_grouped_convolution_is_revived(case):
    group_count, shape, outgoing = case

    def apply_model(params, x):
        hidden = jact.relu(convolve(x, params["expand"]) + params["bias"])
        kernel = params["grouped"].reshape(3, 3, 6 // group_count, -1)
        return convolve(hidden, kernel, group_count)

    fresh = {
        "expand": sample_normal(1, 1, 1, 2, 6),
        "bias": np.ones(6, "f"),
        "grouped": sample_normal(2, *shape),
    }
    params = fresh | {"bias": np.float32([1, 1, 1, 1, -100, 1])}
    revived, _ = revive(diagnose(apply_model, params, [IMAGES]), params, fresh)
    expected = jax.tree.map(np.copy, fresh)
    expected["grouped"][outgoing] = 0
    assert_trees_close(revived, expected, 0)


def test_saturated_squeeze_and_excitation_gate_is_revived():
    def apply_model(params, x):
        hidden = jact.relu(apply_affine(params["expand"], x))
        gate = jact.relu6(apply_affine(params["gate"], hidden.mean((1, 2), keepdims=True)) + 3) / 6
        return apply_affine(params["project"], hidden * gate)

    params = {
        "expand": make_dense_params(0, 2, 6, [1]),
        "gate": make_dense_params(1, 6, 6, [4]),
        "project": make_dense_params(2, 6, 3),
    }
    fresh = {
        "expand": make_dense_params(3, 2, 6),
        "gate": make_dense_params(4, 6, 6),
        "project": make_dense_params(5, 6, 3),
    }
    revived, _ = revive(diagnose(apply_model, params, [IMAGES]), params, fresh)
    assert find_zero_rows(revived["project"]["w"]) == [1, 4]
    assert revived["gate"]["b"].tolist() == revived["expand"]["b"].tolist() == [0.5] * 6
    np.testing.assert_array_equal(revived["expand"]["w"][:, 4], params["expand"]["w"][:, 4])
    assert_trees_close(apply_model(revived, IMAGES), apply_model(params, IMAGES), 1e-6)


def test_a_loss_with_collectives_is_diagnosed_as_on_one_device():
    def compute_loss(params, x):
        x = lax.all_gather(x, "host", tiled=True) + lax.axis_index("device")
        return lax.pmean(compute_mlp_loss(params, x), ("host", "device"))

    report, expected = (
        diagnose(loss, make_mlp_params(), [X]) for loss in (compute_loss, compute_mlp_loss)
    )
    assert report.scalars() == pytest.approx(expected.scalars())
    assert find_zero_rows(revive(report, make_mlp_params(), FRESH)[0]["out"]["w"]) == [2]


def test_a_name_error_in_the_function_is_raised():
    def compute_loss(params, x):
        raise NameError("name 'typo' is not defined")

    with pytest.raises(NameError, match="typo"):
        diagnose(compute_loss, make_mlp_params(), [X])


BEFORE_ACTIVATION = {
    "layout constraint": lambda z, b: layout.with_layout_constraint(z + b, layout.Layout((0, 1))),
    "XLA metadata": lambda z, b: xla_metadata.set_xla_metadata(z + b, note="hidden"),
    "XLA metadata call": lambda z, b: xla_metadata.xla_metadata_call(jnp.add, note="hidden")(z, b),
}
if hasattr(lax, "fma"):
    BEFORE_ACTIVATION["fma"] = lambda z, b: lax.fma(
        z, jnp.ones_like(z), jnp.broadcast_to(b, z.shape)
    )


@pytest.mark.parametrize("add_bias", BEFORE_ACTIVATION.values(), ids=BEFORE_ACTIVATION)
def test_annotation_before_activation_does_not_block_revival(add_bias):
    def apply_model(params, x):
        return apply_affine(
            params["two"], jact.relu(add_bias(x @ params["one"]["w"], params["one"]["b"]))
        )

    revived, _ = revive(diagnose(apply_model, make_mlp_params(), [X[:6]]), make_mlp_params(), FRESH)
    assert find_zero_rows(revived["two"]["w"]) == [1, 4]
    assert revived["one"]["b"].tolist() == [0.5] * 6
