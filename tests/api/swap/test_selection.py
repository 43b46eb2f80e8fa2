"""`include` and `exclude` use the site names of diagnostics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from jax import nn

import jact
from jact import diagnostics

RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(3, 4)))
PARAMS = {
    name: np.float32(RNG.normal(size=(4, 4))) for name in ("encoder", "decoder", "up", "head")
}


def compute_loss(params, x, encode=nn.relu, decode=nn.relu):
    hidden = decode(encode(x @ params["encoder"]) @ params["decoder"])
    return nn.relu(1 - hidden @ params["head"]).sum()


@pytest.mark.parametrize(
    ("patterns", "edits"),
    [
        ({"include": "decoder/*"}, {"decode": jnp.sin}),
        ({"include": ["decoder/relu", "enc*"]}, {"encode": jnp.sin, "decode": jnp.sin}),
        ({"include": "*coder/relu", "exclude": "decoder/*"}, {"encode": jnp.sin}),
        ({"exclude": ("head/relu", "encoder/*")}, {"decode": jnp.sin}),
    ],
)
def test_only_the_selected_sites_change(patterns, edits):
    swapped = jact.swap(compute_loss, {"relu": jnp.sin}, **patterns)
    np.testing.assert_allclose(swapped(PARAMS, X), compute_loss(PARAMS, X, **edits), 1e-6)


def test_calls_of_one_jit_are_selected_separately():
    layer = jax.jit(lambda w, x: nn.relu(x @ w))

    def apply_model(params, x):
        return layer(params["decoder"], layer(params["encoder"], x))

    for name, first, second in (("encoder", np.sin, nn.relu), ("decoder", nn.relu, np.sin)):
        y = jact.swap(apply_model, {"relu": jnp.sin}, include=f"{name}/*")(PARAMS, X)
        expected = second(first(X @ PARAMS["encoder"]) @ PARAMS["decoder"])
        np.testing.assert_allclose(y, expected, atol=1e-5)


def test_list_shows_the_names_that_watch_reports():
    def apply_model(params, x):
        x = nn.silu(x @ params["encoder"]) * (x @ params["up"])
        x = nn.tanh(x @ params["decoder"]) + nn.tanh(x @ params["decoder"])
        with jax.named_scope("head"):
            return nn.softmax(diagnostics.tap(lambda x: nn.sigmoid(x) ** 2, "bump")(x))

    listing = jact.swap(apply_model, exclude="*#2").list(PARAMS, X)
    assert list(listing.sites) == list(jax.eval_shape(diagnostics.watch(apply_model), PARAMS, X)[1])
    assert str(listing).splitlines()[:2] == [
        "1 × silu(gate) * value → swiglu: encoder/silu",
        "1 × tanh → jact.tanh: decoder/tanh",
    ]
    assert str(listing).endswith("Unchanged: decoder/tanh#2")


def test_site_not_counted_by_watch_is_named():
    def apply_model(params, x):
        return nn.log_softmax(x @ params["decoder"])

    listing = jact.swap(apply_model).list(PARAMS, X)
    assert listing.sites == {"decoder/log_softmax": (("log_softmax", "log_softmax"),)}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"include": "decodr/*"}, ValueError, "matches no site. The sites are: encoder/relu, dec"),
        ({"include": ["decoder/*", "typo"]}, ValueError, "include has the pattern 'typo'"),
        ({"exclude": "typo"}, ValueError, "exclude has the pattern 'typo'"),
        ({"include": "head/*", "exclude": "*"}, ValueError, "no site is left"),
        ({"include": None}, TypeError, "include must be a pattern"),
    ],
)
def test_invalid_pattern_raises(options, error, message):
    with pytest.raises(error, match=message):
        jact.swap(compute_loss, **options)(PARAMS, X)


def test_a_replacement_must_match_a_selected_site():
    with pytest.raises(ValueError, match="'relu', which the function does not call at the select"):
        jact.swap(lambda x: nn.relu(nn.elu(x)), {"relu": jnp.sin}, include="elu")(X)


def test_sites_are_selected_under_symbolic_shapes():
    attention = linen.MultiHeadDotProductAttention(2)
    model = linen.Sequential([linen.LayerNorm(), attention, linen.Dense(4), nn.relu])
    variables = jax.eval_shape(model.init, jax.random.key(0), X[None])
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, tokens, 4"), np.float32)
    swapped = jact.swap(model.apply, {"relu": jnp.sin}, include="layers_2/*")
    assert "stablehlo.sine" in jax.export.export(jax.jit(swapped))(variables, x).mlir_module()
