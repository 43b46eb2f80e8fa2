"""Attention heads and routers are sites, and a softmax in a loss produces no advice."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from jax import lax
from scipy import special

import jact
from jact.diagnostics import diagnose, watch

from .models import X, apply_mlp, find_indices, make_mlp_params, sample_cases, sample_normal

TOKENS, CAUSAL = X.reshape(2, 12, 5), np.tri(12, dtype=bool)
HEADS = {name: sample_normal(k, 5, 3, 4) for k, name in enumerate("qkv")}
HEADS["q"][:, 1] *= 300
LIBRARIES = pytest.mark.parametrize("nn", [jact, jax.nn], ids=["jact", "jax.nn"])


def make_attention(softmax):
    def apply_model(p, x):
        q, k, v = (jnp.einsum("bti,ihd->bthd", x, p[name]) for name in "qkv")
        return jnp.einsum("bhqk,bkhd->bqhd", softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k)), v)

    return apply_model


@LIBRARIES
@pytest.mark.parametrize("masking", ["where", "fill", "vmap"])
def test_heads_report_entropy_and_their_largest_logit(nn, masking):
    softmax = {
        "where": lambda s: nn.softmax(s, where=CAUSAL),
        "fill": lambda s: nn.softmax(jnp.where(CAUSAL, s, -1e9)),
        "vmap": jax.vmap(lambda s: nn.softmax(s, where=CAUSAL)),
    }[masking]
    report = diagnose(make_attention(softmax), HEADS, np.split(TOKENS, 2))
    q, k = (np.einsum("bti,ihd->bthd", TOKENS, HEADS[name]) for name in "qk")
    logits = np.where(CAUSAL, np.einsum("bqhd,bkhd->bhqk", q, k), -np.inf)
    entropy = special.entr(special.softmax(logits, -1)).sum(-1).mean((0, 2))
    site = report["q/softmax"]
    np.testing.assert_allclose(site.entropy, entropy, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(site.largest, logits.max((0, 2, 3)), rtol=1e-5)
    assert (site.kind, find_indices(site.saturated), find_indices(site.dead)) == ("heads", [1], [])
    assert report.advice[0].startswith("Collapsed attention heads at q/softmax. This rests on 24 ")
    assert report.scalars()["q/softmax/entropy"] == pytest.approx(entropy.mean(), 1e-3)


def test_a_head_with_one_key_has_not_collapsed():
    diagonal_attention = make_attention(lambda s: jact.softmax(s, where=np.eye(12, dtype=bool)))
    assert diagnose(diagonal_attention, HEADS, [TOKENS]).advice == []


def test_mask_selects_queries():
    fn = watch(make_attention(jact.softmax), mask=lambda p, x: x[..., 0] > 0)
    assert fn(HEADS, TOKENS)[1]["q/softmax"].samples.tolist() == [np.sum(X[:, 0] > 0)] * 3


def test_flax_and_jax_attention_are_head_sites():
    module = linen.MultiHeadDotProductAttention(3, qkv_features=12)
    variables = jax.eval_shape(module.init, jax.random.key(0), TOKENS)

    def apply_fused_attention(p, x):
        return jax.nn.dot_product_attention(*(jnp.einsum("bti,ihd->bthd", x, p[n]) for n in "qkv"))

    for fn, params in ((module.apply, variables), (apply_fused_attention, HEADS)):
        (counts,) = jax.eval_shape(watch(fn), params, TOKENS)[1].values()
        assert (counts.kind, counts.samples.shape) == ("heads", (3,))


MIXTURE = {
    "router": sample_normal(0, 5, 4),
    "bias": np.float32([0, 0, -50, 0]),
    "w": sample_normal(1, 4, 5, 6),
}


def make_mixture(compute_weights):
    def apply_model(p, x):
        outputs = jnp.einsum("bi,eio->beo", x, p["w"])
        return (compute_weights(x @ p["router"] + p["bias"])[..., None] * outputs).sum(1)

    return apply_model


def scatter_to_experts(values, indices):
    return (jax.nn.one_hot(indices, 4) * values[..., None]).sum(-2)


def route_top_k_first(nn, logits):
    values, indices = lax.top_k(logits, 2)
    return scatter_to_experts(nn.softmax(values), indices)


def route_top_one(nn, logits):
    p = nn.softmax(logits)
    return p * jax.nn.one_hot(p.argmax(-1), 4)


ROUTERS = {
    "softmax first": (lambda nn, z: scatter_to_experts(*lax.top_k(nn.softmax(z), 2)), 2),
    "top-k first": (route_top_k_first, 2),
    "argmax": (route_top_one, 1),
    "soft": (lambda nn, z: nn.softmax(z), None),
}


@LIBRARIES
@sample_cases("kind", list(ROUTERS))
def test_a_router_reports_each_experts_load(nn, kind):
    route, k = ROUTERS[kind]
    report = diagnose(make_mixture(lambda z: route(nn, z)), MIXTURE, [X])
    logits = X @ MIXTURE["router"] + MIXTURE["bias"]
    load = special.softmax(logits, -1).mean(0)
    if k:
        load = np.bincount(np.argsort(-logits)[:, :k].ravel(), minlength=4) / (k * len(X))
    (site,) = report.sites
    assert (site.name, site.kind, find_indices(site.dead)) == ("router/softmax", "experts", [2])
    np.testing.assert_allclose(site.load, load, atol=1e-6)
    assert report.advice[0].startswith("Experts that are never chosen at router/softmax.")


SCORES = {
    "sqrt_softplus": lambda z: jnp.sqrt(jax.nn.softplus(z)),
    "normalised relu": lambda z: jact.relu(z + 9) / jact.relu(z + 9).sum(-1, keepdims=True),
    "exp": jnp.exp,
    "identity": lambda z: z,
}


@sample_cases("score", SCORES)
def test_router_is_detected_for_any_score_function(score):
    def apply_model(p, x):
        scores = score(x @ p["router"])
        _, indices = lax.top_k(scores + p["bias"], 2)
        gates = scatter_to_experts(jnp.take_along_axis(scores, indices, -1), indices)
        return (gates[..., None] * jnp.einsum("bi,eio->beo", x, p["w"])).sum(1)

    report = diagnose(apply_model, MIXTURE | {"bias": np.float32([0, -500, -500, 0])}, [X])
    site = report["router/top_k"]
    assert (site.kind, find_indices(site.dead), site.load.tolist()) == (
        "experts",
        [1, 2],
        [0.5, 0, 0, 0.5],
    )


NOT_ROUTERS = {
    "greedy decoding": lambda p, z: jact.tanh(p["two"]["w"][z.argmax(-1)] @ p["out"]["w"]),
    "one-hot action": lambda p, z: jax.nn.one_hot(z.argmax(-1), 3) @ p["out"]["w"].T,
    "double Q-learning": lambda p, z: jnp.take_along_axis(2 * z, z.argmax(-1)[:, None], -1) - z,
}


@pytest.mark.parametrize("use", NOT_ROUTERS.values(), ids=NOT_ROUTERS)
def test_argmax_without_experts_is_not_a_router(use):
    _, stats = jax.eval_shape(watch(lambda p, x: use(p, apply_mlp(p, x))), make_mlp_params(), X)
    assert {counts.kind for counts in stats.values()} == {"units"}


LOSSES = {
    "cross-entropy": lambda nn, z: -jnp.log(nn.softmax(z))[:, 0].mean(),
    "log_softmax": lambda nn, z: -nn.log_softmax(z)[:, 0].mean(),
    "distillation": lambda nn, z: -(nn.softmax(z) * nn.log_softmax(z / 2)).sum(),
    "contrastive": lambda nn, z: -jnp.log(jnp.diag(nn.softmax(z @ z.T))).mean(),
    "with accuracy": lambda nn, z: (nn.softmax(z)[:, 0].mean(), (z.argmax(-1) == 0).mean()),
}


@LIBRARIES
@sample_cases("loss", LOSSES)
def test_softmax_in_loss_produces_no_advice(nn, loss):
    params = make_mlp_params(dead=((), ()))
    params["out"]["b"] = np.float32([30, 0, -30])
    report = diagnose(lambda p, x: loss(nn, apply_mlp(p, x, jact.leaky_relu)), params, [X])
    assert {site.kind for site in report.sites[2:]} <= {"output"}
    assert not any("softmax" in line for line in report.advice)
