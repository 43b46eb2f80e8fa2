"""The gates and the sink against the models in Transformers that use them."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from transformers import T5Config
from transformers.activations import ACT2FN
from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4Experts
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.inkling2.modeling_inkling2 import Inkling2SoftcappedSwiGLU
from transformers.models.minimax_m3_vl.modeling_minimax_m3_vl import MiniMaxM3VLExperts

import jact

from .frameworks import evaluate_in_jax, evaluate_in_torch

X = np.random.default_rng(0).normal(0, 8, (2, 3, 8, 8)).astype(np.float32)
X[..., 0, :4] = 7, -7, 10, -10  # The limits of the clamped gates.


def assert_agrees(jact_function, torch_function):
    def make_cotangent(shape):
        return np.random.default_rng(1).normal(size=shape).astype(np.float32)

    for actual, expected in zip(
        evaluate_in_jax(jact_function, X, make_cotangent),
        evaluate_in_torch(torch_function, X, make_cotangent),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected.numpy(), rtol=2e-5, atol=2e-5)


def test_clamped_swiglu_matches_gpt_oss():
    experts = SimpleNamespace(alpha=1.702, limit=7.0)
    assert_agrees(
        lambda x: jact.clamped_swiglu(*jact.split_gate(x, "interleaved")),
        lambda x: gpt_oss.GptOssExperts._apply_gate(experts, x),
    )


def test_clamped_swiglu_matches_deepseek_v4():
    experts = SimpleNamespace(act_fn=ACT2FN["silu"], limit=10.0)
    assert_agrees(
        lambda x: jact.clamped_swiglu(*jact.split_gate(x, "gate_first"), 1.0, 10.0, offset=0.0),
        lambda x: DeepseekV4Experts._apply_gate(experts, x),
    )


def test_swigluoai_matches_minimax_m3():
    experts = SimpleNamespace(swiglu_alpha=1.702, swiglu_limit=7.0)
    assert_agrees(
        lambda x: jact.get("swigluoai", "huggingface")(*jact.split_gate(x, "gate_first")),
        lambda x: MiniMaxM3VLExperts._apply_gate(experts, x),
    )


def test_situ_glu_matches_soft_capped_swiglu():
    layer = Inkling2SoftcappedSwiGLU(SimpleNamespace(mlp_gate_softcap=4.0, mlp_up_softcap=25.0))
    assert_agrees(lambda x: jact.situ_glu(x[0], x[1]), lambda x: layer(x[0], x[1]))


@pytest.mark.parametrize("name", [n for n in jact.names("huggingface") if n.startswith("gated-")])
def test_gated_names_match_t5(name):
    activation = ACT2FN[T5Config(feed_forward_proj=name).dense_act_fn]
    assert_agrees(lambda x: jact.get(name, "huggingface")(*x), lambda x: activation(x[0]) * x[1])


def test_softmax_sink_matches_gpt_oss():
    def apply_transformers(x):
        layer = SimpleNamespace(num_key_value_groups=1, sinks=x[0, :, 0, 0], training=False)
        return gpt_oss.eager_attention_forward(layer, x, x, x, None, 1 / 256)[1]

    def apply_jact(x):
        return jact.softmax(jnp.einsum("bhqd,bhkd->bhqk", x, x) / 256, sink=x[0, :, :1, :1])

    assert_agrees(apply_jact, apply_transformers)
