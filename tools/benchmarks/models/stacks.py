"""Deep stacks of common blocks, in which stored activations are most of the memory."""

import jax
import jax.numpy as jnp

from .parts import Data, convolve, make_training_step, mean_square, mlp


def _normalise(x, axes, affine):
    """Normalises over `axes` with float32 statistics, as Flax's layers do."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    mean = wide.mean(axes, keepdims=True)
    variance = jnp.maximum(jnp.mean(wide * wide, axes, keepdims=True) - mean * mean, 0)
    scale, bias = affine
    return ((wide - mean) * jax.lax.rsqrt(variance + 1e-5) * (1 + scale) + bias).astype(x.dtype)


def _batch_normalise(x, affine):
    return _normalise(x, (0, 1, 2), affine)


def _group_normalise(x, affine):
    groups = x.reshape(*x.shape[:-1], 8, -1)
    return _normalise(groups, (1, 2, 4), [p.reshape(8, -1) for p in affine]).reshape(x.shape)


def _make_affine(data: Data, channels: int) -> list:
    return [data.normal(channels, scale=0.1) for _ in range(2)]


def _make_kernel(data: Data, inputs: int, outputs: int):
    return data.normal(3, 3, inputs, outputs, scale=(9 * inputs) ** -0.5)


def normalised_convnet(nn, data: Data, *, activation: str):
    """Blocks of batch normalisation, the activation and a convolution."""
    batch, side, channels, depth = data.sizes(cpu=(8, 16, 32, 6), accelerator=(64, 56, 64, 8))

    def loss(blocks, x):
        for affine, kernel in blocks:
            x = convolve(getattr(nn, activation)(_batch_normalise(x, affine)), kernel)
        return mean_square(x)

    blocks = [
        (_make_affine(data, channels), _make_kernel(data, channels, channels)) for _ in range(depth)
    ]
    return make_training_step(loss, blocks, data.normal(batch, side, side, channels))


def diffusion_unet(nn, data: Data):
    """Residual blocks with group normalisation and a time embedding, at two resolutions."""
    batch, side, channels = data.sizes(cpu=(4, 16, 32), accelerator=(32, 64, 128))

    def apply_block(block, x, embedding):
        h = convolve(nn.silu(_group_normalise(x, block["affines"][0])), block["kernels"][0])
        h += (nn.silu(embedding) @ block["time"])[:, None, None]
        return x + convolve(nn.silu(_group_normalise(h, block["affines"][1])), block["kernels"][1])

    def loss(blocks, x, embedding, noise):
        skip = apply_block(blocks[0], x, embedding)
        x = skip.reshape(batch, side // 2, 2, side // 2, 2, channels).mean((2, 4))
        for block in blocks[1:3]:
            x = apply_block(block, x, embedding)
        x = skip + x.repeat(2, 1).repeat(2, 2)
        return mean_square(apply_block(blocks[3], x, embedding) - noise)

    blocks = [
        {
            "affines": [_make_affine(data, channels) for _ in range(2)],
            "kernels": [_make_kernel(data, channels, channels) for _ in range(2)],
            "time": data.matrix(channels, channels),
        }
        for _ in range(4)
    ]
    images, noise = (data.normal(batch, side, side, channels) for _ in range(2))
    return make_training_step(loss, blocks, images, data.normal(batch, channels), noise)


def mobile_network(nn, data: Data):
    """MobileNetV3's inverted residual blocks, with squeeze and excitation."""
    batch, side, channels, depth = data.sizes(cpu=(4, 8, 8, 3), accelerator=(128, 28, 64, 6))
    hidden = 4 * channels

    def loss(blocks, x):
        for block in blocks:
            h = nn.hard_silu(_batch_normalise(x @ block["expand"], block["affines"][0]))
            h = nn.hard_silu(_batch_normalise(convolve(h, block["depthwise"]), block["affines"][1]))
            h *= nn.hard_sigmoid(mlp(nn.relu, block["excite"], h.mean((1, 2), keepdims=True)))
            x += _batch_normalise(h @ block["project"], block["affines"][2])
        return mean_square(x)

    blocks = [
        {
            "expand": data.matrix(channels, hidden),
            "depthwise": _make_kernel(data, 1, hidden),
            "excite": data.dense(hidden, channels, hidden),
            "project": data.matrix(hidden, channels),
            "affines": [_make_affine(data, size) for size in (hidden, hidden, channels)],
        }
        for _ in range(depth)
    ]
    return make_training_step(loss, blocks, data.normal(batch, side, side, channels))


def vision_transformer(nn, data: Data):
    """Blocks with layer normalisation, unmasked attention and the exact GELU."""
    batch, tokens, width, depth = data.sizes(cpu=(4, 65, 128, 4), accelerator=(64, 197, 768, 6))

    def loss(blocks, x):
        for block in blocks:
            qkv = _normalise(x, -1, block["affines"][0]) @ block["qkv"]
            q, k, v = (part.reshape(batch, tokens, -1, 64) for part in jnp.split(qkv, 3, -1))
            weights = nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8)
            x += jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ block["mix"]
            h = _normalise(x, -1, block["affines"][1])
            x += mlp(lambda h: nn.gelu(h, approximate=False), block["mlp"], h)
        return mean_square(x)

    blocks = [
        {
            "qkv": data.matrix(width, 3 * width),
            "mix": data.matrix(width, width),
            "mlp": data.dense(width, 4 * width, width),
            "affines": [_make_affine(data, width) for _ in range(2)],
        }
        for _ in range(depth)
    ]
    return make_training_step(loss, blocks, data.normal(batch, tokens, width))


def gru(nn, data: Data, *, trains: bool = True):
    """A GRU whose inputs are projected before the loop."""
    steps, batch, units = data.sizes(cpu=(60, 48, 64), accelerator=(128, 256, 1024))

    def loss(weights, xs):
        def cell(h, projected):
            input_r, input_z, input_n = jnp.split(projected, 3, -1)
            hidden_r, hidden_z, hidden_n = jnp.split(h @ weights[1], 3, -1)
            update = nn.sigmoid(input_z + hidden_z)
            candidate = nn.tanh(input_n + nn.sigmoid(input_r + hidden_r) * hidden_n)
            h = (1 - update) * candidate + update * h
            return h, h

        return mean_square(jax.lax.scan(cell, jnp.zeros_like(xs[0]), xs @ weights[0])[1])

    weights = [data.matrix(units, 3 * units) for _ in range(2)]
    xs = data.normal(steps, batch, units)
    return make_training_step(loss, weights, xs) if trains else (loss, (weights, xs))


def neural_field(nn, data: Data, *, activation: str):
    """A deep, narrow network on many points, in which the activations are much of a step."""
    points, width = data.sizes(cpu=(8192, 32), accelerator=(524_288, 64))

    def loss(layers, coordinates, targets):
        return mean_square(mlp(getattr(nn, activation), layers, coordinates) - targets)

    layers = data.dense(3, *[width] * 6, 1)
    return make_training_step(loss, layers, data.normal(points, 3), data.normal(points, 1))
