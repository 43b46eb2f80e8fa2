"""Runs SmolLM2's weights in JAX, and compares the logit error of jact and `jax.nn`.

    pip install torch transformers
    python examples/smollm2.py

The first run downloads 270 MB. `load_checkpoint` and `forward` need no PyTorch.
"""

import argparse
import functools
import json
from dataclasses import dataclass, fields
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file
from tokenizers import Tokenizer

import jact

MODEL = "HuggingFaceTB/SmolLM2-135M"
TOLERANCE = 2e-3
LENGTH = 40
TEXTS = (
    "A neural network without activation functions is a linear map, however many layers it "
    "has. The choice of function seldom makes the news, yet a model that is ported with the "
    "wrong one gives different answers.",
    "Heat the oil in a wide pan, add the onions and a pinch of salt, and stir now and then until "
    "they are soft. Pour in the stock, lower the heat and leave the lid on for twenty minutes.",
    "The river rises in the hills to the north of the town and reaches the sea after sixty miles. "
    "Barges carried coal along it until the railway opened, and today it is used mostly by "
    "anglers and rowing clubs.",
    "def mean(values):\n    if not values:\n        raise ValueError('The list is empty.')\n"
    "    total = 0\n    for value in values:\n        total += value\n"
    "    return total / len(values)\n",
)


@dataclass(frozen=True)
class Config:
    """The fields of the checkpoint's config.json that `forward` reads."""

    num_attention_heads: int
    num_hidden_layers: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float


def load_checkpoint(model=MODEL):
    """Returns the checkpoint's config, its bfloat16 weights by name and its tokenizer."""
    settings = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    config = Config(**{field.name: settings[field.name] for field in fields(Config)})
    weights = load_file(hf_hub_download(model, "model.safetensors"))
    return config, weights, Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))


@functools.partial(jax.jit, static_argnames=("config", "nn"))
def forward(config, weights, tokens, nn=jact):
    """Maps tokens (..., length) to logits (..., length, vocabulary), in the weights' dtype.

    `nn` is the module that supplies `silu` and `softmax`: `jact` or `jax.nn`.
    """
    length = tokens.shape[-1]

    def apply_dense(name, x):
        return x @ weights[f"{name}.weight"].T

    def normalize(name, x):
        # The checkpoint was trained with the mean square taken in float32.
        upcast = x.astype(jnp.float32)
        upcast *= jax.lax.rsqrt(jnp.mean(upcast**2, axis=-1, keepdims=True) + config.rms_norm_eps)
        return upcast.astype(x.dtype) * weights[f"{name}.weight"]

    def apply_rotary_embedding(x):
        first, second = jnp.split(x, 2, axis=-1)
        half = first.shape[-1]
        angles = np.arange(length)[:, None, None] * config.rope_theta ** (-np.arange(half) / half)
        cos, sin = jnp.asarray(np.cos(angles), x.dtype), jnp.asarray(np.sin(angles), x.dtype)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def apply_attention(name, x):
        width = x.shape[-1] // config.num_attention_heads
        q, k, v = (
            apply_dense(f"{name}.{part}_proj", x).reshape(*x.shape[:-1], -1, width)
            for part in "qkv"
        )
        q, k = apply_rotary_embedding(q), apply_rotary_embedding(k)
        group = config.num_attention_heads // config.num_key_value_heads
        k, v = jnp.repeat(k, group, axis=-2), jnp.repeat(v, group, axis=-2)
        scores = jnp.einsum("...qhd,...khd->...hqk", q, k) / width**0.5
        causal = jnp.tri(length, dtype=bool)
        context = jnp.einsum("...hqk,...khd->...qhd", nn.softmax(scores, where=causal), v)
        return apply_dense(f"{name}.o_proj", context.reshape(x.shape))

    def apply_mlp(name, x):
        gate, up = apply_dense(f"{name}.gate_proj", x), apply_dense(f"{name}.up_proj", x)
        return apply_dense(f"{name}.down_proj", nn.silu(gate) * up)

    x = weights["model.embed_tokens.weight"][tokens]
    for block in (f"model.layers.{index}" for index in range(config.num_hidden_layers)):
        with jax.named_scope(block):
            x += apply_attention(f"{block}.self_attn", normalize(f"{block}.input_layernorm", x))
            x += apply_mlp(f"{block}.mlp", normalize(f"{block}.post_attention_layernorm", x))
    return apply_dense("model.embed_tokens", normalize("model.norm", x))


def compute_transformers_logits(tokens):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        return model(torch.tensor(tokens)).logits.numpy()


def measure_logit_error(logits, expected):
    """Returns the error of `logits` (text, position, vocabulary) against `expected`."""
    logits = np.asarray(logits, np.float64)
    squares = (logits - expected) ** 2
    return {
        "rms error": float(np.sqrt(squares.mean())),
        "rms error by text": np.sqrt(squares.mean(axis=(1, 2))).tolist(),
        "same top token": int((logits.argmax(-1) == expected.argmax(-1)).sum()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--record", type=Path, help="a JSON file to write the results to")
    record_path = parser.parse_args().record

    config, weights, tokenizer = load_checkpoint()
    tokens = np.array([tokenizer.encode(text).ids[:LENGTH] for text in TEXTS])
    expected = compute_transformers_logits(tokens)

    upcast = {name: weight.astype(jnp.float32) for name, weight in weights.items()}
    # Accelerators multiply float32 in fewer bits by default.
    with jax.default_matmul_precision("highest"):
        error = np.abs(forward(config, upcast, tokens) - expected).max()
    print(f"In float32, the largest difference from Transformers' logits is {error:.1e}.")
    if not error <= TOLERANCE:
        raise SystemExit(f"That is more than {TOLERANCE}.")

    results = {
        nn.__name__: measure_logit_error(forward(config, weights, tokens, nn), expected)
        for nn in (jact, jax.nn)
    }
    print(f"{'bfloat16':10}{'rms logit error':>16}{'same top token':>16}")
    for name, result in results.items():
        match_count = f"{result['same top token']} of {tokens.size}"
        print(f"{name:10}{result['rms error']:16.3f}{match_count:>16}")

    if record_path:
        setting = {"model": MODEL, "texts": len(TEXTS), "tokens": tokens.size}
        setting |= {"jax": jax.__version__, "platform": jax.default_backend()}
        record_path.write_text(json.dumps(setting | {"bfloat16": results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
