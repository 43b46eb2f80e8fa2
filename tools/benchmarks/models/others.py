"""Convolutional, graph and small dense models."""

import functools

import jax
import jax.numpy as jnp

from .parts import (
    Data,
    convolve,
    cross_entropy,
    make_training_step,
    mark_swappable,
    mean_square,
    mlp,
)


def convnet(nn, data: Data, *, activation: str):
    """Residual blocks with batch normalisation."""
    batch, side, channels = data.sizes(cpu=(16, 16, 32), accelerator=(128, 56, 64))
    act = getattr(nn, activation)

    def normalised_convolution(x, kernel):
        x = convolve(x, kernel)
        return (x - x.mean((0, 1, 2))) * jax.lax.rsqrt(x.var((0, 1, 2)) + 1e-5)

    def loss(weights, x, labels):
        for first, second in weights["blocks"]:
            x = act(x + normalised_convolution(act(normalised_convolution(x, first)), second))
        return cross_entropy(nn, x.mean((1, 2)) @ weights["head"], labels)

    blocks = [[data.matrix(3, 3, channels, channels) for _ in range(2)] for _ in range(2)]
    weights = {"blocks": blocks, "head": data.matrix(channels, 10)}
    images = data.normal(batch, side, side, channels)
    return make_training_step(loss, weights, images, data.integers(batch, below=10))


def neural_ode(nn, data: Data):
    """Backpropagates through fixed Runge-Kutta steps."""
    batch, width, steps = data.sizes(cpu=(256, 64, 16), accelerator=(8192, 256, 32))

    def loss(layers, start, target):
        velocity, h = functools.partial(mlp, nn.tanh, layers), 1 / steps

        def runge_kutta(y, _):
            k1 = velocity(y)
            k2 = velocity(y + h / 2 * k1)
            k3 = velocity(y + h / 2 * k2)
            return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + velocity(y + h * k3)), None

        return mean_square(jax.lax.scan(runge_kutta, start, length=steps)[0] - target)

    layers = data.dense(4, width, width, 4)
    return make_training_step(loss, layers, data.normal(batch, 4), data.normal(batch, 4))


def siren(nn, data: Data):
    """A neural field of sines that fits an image."""
    pixels, width = data.sizes(cpu=(4096, 64), accelerator=(262_144, 256))

    def loss(layers, coordinates, colours):
        layers = [layers[0], *((weights / 30, bias) for weights, bias in layers[1:])]
        return mean_square(mlp(nn.sine, layers, coordinates) - colours)

    layers = data.dense(2, width, width, width, 3)
    return make_training_step(
        loss, layers, data.normal(pixels, 2, scale=0.5), data.normal(pixels, 3)
    )


def radiance_field(nn, data: Data):
    """NeRF: a ReLU network gives a softplus density and a sigmoid colour along each ray."""
    rays, samples, width = data.sizes(cpu=(128, 32, 64), accelerator=(4096, 64, 256))

    def loss(layers, features, colours):
        raw = mlp(nn.relu, layers, features)
        depth = nn.softplus(raw[..., 3]) / samples
        weights = jnp.exp(depth - jnp.cumsum(depth, -1)) * -jnp.expm1(-depth)
        return mean_square((weights[..., None] * nn.sigmoid(raw[..., :3])).sum(1) - colours)

    layers = data.dense(36, width, width, width, 4)
    return make_training_step(loss, layers, data.normal(rays, samples, 36), data.normal(rays, 3))


def graph_network(nn, data: Data):
    """Message passing, with a SiLU network on each edge and each node."""
    nodes, edges, width = data.sizes(cpu=(500, 4000, 48), accelerator=(16_384, 262_144, 128))

    def loss(rounds, h, senders, receivers):
        for on_edges, on_nodes in rounds:
            pairs = jnp.concatenate([h[senders], h[receivers]], -1)
            received = jax.ops.segment_sum(nn.silu(mlp(nn.silu, on_edges, pairs)), receivers, nodes)
            h += mlp(nn.silu, on_nodes, jnp.concatenate([h, received / 8], -1))
        return mean_square(h)

    rounds = [[data.dense(2 * width, width, width) for _ in range(2)] for _ in range(3)]
    ends = (data.integers(edges, below=nodes) for _ in range(2))
    return make_training_step(loss, rounds, data.normal(nodes, width), *ends)


def policy(nn, data: Data, *, activation: str):
    """The policy gradient of a small network for control."""
    (batch,) = data.sizes(cpu=(256,), accelerator=(32_768,))

    def loss(layers, observations, actions, advantages):
        means = mlp(getattr(nn, activation), layers, observations)
        return jnp.mean(advantages * jnp.sum((actions - means) ** 2, -1))

    samples = data.normal(batch, 17), data.normal(batch, 6), data.normal(batch)
    return make_training_step(loss, data.dense(17, 64, 64, 6), *samples)


def per_example_gradients(nn, data: Data):
    """The clipped gradients of differentially private training."""
    batch, tokens, width = data.sizes(cpu=(64, 32, 32), accelerator=(256, 128, 256))

    def loss(layers, x, label):
        return cross_entropy(nn, mlp(nn.gelu, layers, x).mean(0), label)

    def clipped(layers, x, label):
        gradients = jax.grad(mark_swappable(nn, loss))(layers, x, label)
        norm = jnp.sqrt(sum(jnp.sum(g * g) for g in jax.tree.leaves(gradients)))
        return jax.tree.map(lambda g: g / jnp.maximum(norm, 1), gradients)

    def step(layers, xs, labels):
        return jax.tree.map(
            lambda g: g.mean(0), jax.vmap(clipped, (None, 0, 0))(layers, xs, labels)
        )

    layers = data.dense(width, 4 * width, width, 10)
    return step, (layers, data.normal(batch, tokens, width), data.integers(batch, below=10))
