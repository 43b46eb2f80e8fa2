"""Transformers, a language model's head and an LSTM."""

import jax
import jax.numpy as jnp

from .parts import Data, cross_entropy, make_training_step, mean_square, rms_norm

HEAD_SIZE = 64


def _apply_attention(nn, block, x, cache=None):
    q, k, v = (
        part.reshape(*x.shape[:2], -1, HEAD_SIZE) for part in jnp.split(x @ block["qkv"], 3, -1)
    )
    if cache is not None:
        k, v = (jnp.concatenate(pair, 1) for pair in zip(cache, (k, v), strict=True))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * HEAD_SIZE**-0.5
    if cache is None:
        scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, jnp.finfo(x.dtype).min)
    return jnp.einsum("bhqk,bkhd->bqhd", nn.softmax(scores), v).reshape(x.shape) @ block["mix"]


def _apply_feed_forward(nn, gates: str, block, x, *, recomputes: bool = False):
    def after_projections(h, gate, down):
        match gates:
            case "none":
                return nn.gelu(h) @ down
            case "separate":
                return (nn.silu(gate) * h) @ down
            case "fused":
                return nn.swiglu(gate, h) @ down
            case "packed":
                return nn.swiglu(*jnp.split(h, 2, -1)) @ down
            case "interleaved":
                return nn.swiglu(h[..., ::2], h[..., 1::2]) @ down
        raise ValueError(gates)

    h = x @ block["up"] + block["bias"] if "bias" in block else x @ block["up"]
    gate = x @ block["gate"] if "gate" in block else None
    project_down = jax.checkpoint(after_projections) if recomputes else after_projections
    return project_down(h, gate, block["down"])


def _make_block_weights(data: Data, gates: str, width: int, *stack: int) -> dict:
    hidden = 4 * width if gates == "none" else 11 * width // 4
    packed = gates in ("packed", "interleaved")
    block = {
        "qkv": data.matrix(*stack, width, 3 * width),
        "mix": data.matrix(*stack, width, width),
        "up": data.matrix(*stack, width, 2 * hidden if packed else hidden),
        "down": data.matrix(*stack, hidden, width),
    }
    if gates == "none":
        block["bias"] = data.normal(*stack, hidden, scale=0.1)
    elif not packed:
        block["gate"] = data.matrix(*stack, width, hidden)
    return block


def transformer(
    nn,
    data: Data,
    *,
    gates: str,
    scanned: bool = False,
    attention: bool = True,
    normalizes: bool = True,
    trains: bool = True,
    recomputes: bool = False,
):
    """GPT's blocks if `gates` is "none", and otherwise Llama's.

    With `recomputes`, a checkpoint holds each activation and the matmul after it.
    """
    batch, length, width, depth = data.sizes(cpu=(4, 128, 128, 4), accelerator=(8, 1024, 768, 4))

    def layer(x, block):
        if attention:
            x += _apply_attention(nn, block, rms_norm(x))
        h = rms_norm(x) if normalizes else x
        return x + _apply_feed_forward(nn, gates, block, h, recomputes=recomputes), None

    def forward(blocks, x):
        if scanned:
            return jax.lax.scan(layer, x, blocks)[0]
        for block in blocks:
            x, _ = layer(x, block)
        return x

    if scanned:
        # Models are scanned when they are deep.
        blocks = _make_block_weights(data, gates, width, 3 * depth)
    else:
        blocks = [_make_block_weights(data, gates, width) for _ in range(depth)]
    x = data.normal(batch, length, width)
    if not trains:
        return forward, (blocks, x)
    return make_training_step(lambda blocks, x: mean_square(forward(blocks, x)), blocks, x)


def decoding(nn, data: Data):
    """Llama's blocks on one new token, after a cache of earlier ones."""
    batch, cache_length, width, depth = data.sizes(
        cpu=(1, 255, 256, 4), accelerator=(8, 1023, 2048, 4)
    )

    def step(blocks, caches, x):
        for block, cache in zip(blocks, caches, strict=True):
            x += _apply_attention(nn, block, rms_norm(x), cache)
            x += _apply_feed_forward(nn, "separate", block, rms_norm(x))
        return x

    shape = (batch, cache_length, width // HEAD_SIZE, HEAD_SIZE)
    blocks = [_make_block_weights(data, "separate", width) for _ in range(depth)]
    caches = [(data.normal(*shape), data.normal(*shape)) for _ in range(depth)]
    return step, (blocks, caches, data.normal(batch, 1, width))


def head(nn, data: Data, *, cap: float | None = None):
    """Cross-entropy over a large vocabulary, with or without Gemma's soft cap."""
    tokens, width, vocabulary_size = data.sizes(
        cpu=(256, 128, 16_384), accelerator=(2048, 768, 49_152)
    )

    def loss(trained, labels):
        logits = trained[0] @ trained[1]
        return cross_entropy(nn, logits if cap is None else nn.soft_cap(logits, cap), labels)

    trained = data.normal(tokens, width), data.matrix(width, vocabulary_size)
    return make_training_step(loss, trained, data.integers(tokens, below=vocabulary_size))


def lstm(nn, data: Data):
    steps, batch, units = data.sizes(cpu=(60, 48, 64), accelerator=(128, 256, 1024))

    def loss(layers, xs):
        ((weights, bias),) = layers

        def cell(state, x):
            h, c = state
            i, f, g, o = jnp.split(jnp.concatenate([x, h], -1) @ weights + bias, 4, -1)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * nn.tanh(g)
            h = nn.sigmoid(o) * nn.tanh(c)
            return (h, c), h

        start = jnp.zeros_like(xs[0])
        return mean_square(jax.lax.scan(cell, (start, start), xs)[1])

    return make_training_step(
        loss, data.dense(2 * units, 4 * units), data.normal(steps, batch, units)
    )
