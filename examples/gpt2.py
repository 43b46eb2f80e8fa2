"""GPT-2's real weights in a short JAX forward pass, checked against Transformers.

    pip install torch transformers
    python examples/gpt2.py

The first run downloads 550 MB. `load_checkpoint` and `forward` need no PyTorch.
"""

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

MODEL = "openai-community/gpt2"
TOLERANCE = 2e-3
TEXT = (
    "A neural network without activation functions is a linear map, however many layers it "
    "has. The choice of function seldom makes the news, yet a model that is ported with the "
    "wrong one gives different answers, and nothing warns the person who ported it."
)


@dataclass(frozen=True)
class Config:
    """The fields of the checkpoint's config.json that `forward` reads."""

    activation_function: str
    layer_norm_epsilon: float
    n_head: int
    n_layer: int


def load_checkpoint(model=MODEL):
    """Returns the checkpoint's config, its weights by name and its tokenizer."""
    settings = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    config = Config(**{field.name: settings[field.name] for field in fields(Config)})
    weights = load_file(hf_hub_download(model, "model.safetensors"))
    return config, weights, Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))


@functools.partial(jax.jit, static_argnames=("config", "activation"))
def forward(config, weights, tokens, activation=None):
    """Maps tokens (..., length) to logits (..., length, vocabulary).

    `activation` replaces the one that the config names.
    """
    if activation is None:
        activation = jact.get(config.activation_function, convention="huggingface")

    def apply_dense(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalize(name, x):
        x = jax.nn.standardize(x, epsilon=config.layer_norm_epsilon)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def apply_attention(name, x):
        packed = jnp.split(apply_dense(f"{name}.c_attn", x), 3, axis=-1)
        q, k, v = (part.reshape(*x.shape[:-1], config.n_head, -1) for part in packed)
        scores = jnp.einsum("...qhd,...khd->...hqk", q, k) / q.shape[-1] ** 0.5
        probabilities = jact.softmax(scores, where=jnp.tri(x.shape[-2], dtype=bool))
        context = jnp.einsum("...hqk,...khd->...qhd", probabilities, v)
        return apply_dense(f"{name}.c_proj", context.reshape(x.shape))

    def apply_mlp(name, x):
        return apply_dense(f"{name}.c_proj", activation(apply_dense(f"{name}.c_fc", x)))

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: tokens.shape[-1]]
    for block in (f"h.{index}" for index in range(config.n_layer)):
        with jax.named_scope(block):
            x += apply_attention(f"{block}.attn", normalize(f"{block}.ln_1", x))
            x += apply_mlp(f"{block}.mlp", normalize(f"{block}.ln_2", x))
    return normalize("ln_f", x) @ weights["wte.weight"].T


def compute_transformers_logits(tokens):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(MODEL)
        return model(torch.tensor(tokens)[None]).logits[0].numpy()


def main():
    config, weights, tokenizer = load_checkpoint()
    tokens = np.array(tokenizer.encode(TEXT).ids)
    expected = compute_transformers_logits(tokens)

    print(f"{len(tokens)} tokens\n{'name':10}{'largest logit error':>20}{'perplexity':>12}")
    errors = {}
    # Hugging Face's "gelu" is the exact form, which GPT-2 was not trained with.
    for name in (config.activation_function, "gelu"):
        # Accelerators multiply float32 in fewer bits by default.
        with jax.default_matmul_precision("highest"):
            logits = forward(config, weights, tokens, jact.get(name, convention="huggingface"))
        errors[name] = np.abs(logits - expected).max()
        token_losses = -jact.log_softmax(logits)[np.arange(len(tokens) - 1), tokens[1:]]
        print(f"{name:10}{errors[name]:20.1e}{jnp.exp(token_losses.mean()):12.2f}")

    if not errors[config.activation_function] <= TOLERANCE:
        raise SystemExit(f"The logits differ from Transformers' by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
