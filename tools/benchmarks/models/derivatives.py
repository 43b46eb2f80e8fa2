"""Models whose loss holds derivatives of the network by its input."""

import functools

import jax
import jax.numpy as jnp

from .parts import Data, make_training_step, mark_swappable, mean_square, mlp


def _make_scalar_field(nn, activation, layers):
    return lambda point: mark_swappable(nn, mlp)(activation, layers, point)[0]


def _make_laplacian(field):
    return lambda point: jnp.trace(jax.hessian(field)(point))


def physics_informed(nn, data: Data, *, activation: str, order: int):
    """Poisson's equation (order 2) or the biharmonic equation (order 4) in the plane."""
    points, width = data.sizes(
        cpu=(2000 if order == 2 else 300, 40), accelerator=(65_536 if order == 2 else 8192, 128)
    )

    def loss(layers, inside, boundary):
        field = operator = _make_scalar_field(nn, getattr(nn, activation), layers)
        for _ in range(order // 2):
            operator = _make_laplacian(operator)
        residual = jax.vmap(operator)(inside) - jnp.sin(inside).prod(-1)
        return mean_square(residual) + mean_square(jax.vmap(field)(boundary))

    layers = data.dense(2, width, width, width, 1)
    return make_training_step(loss, layers, data.normal(points, 2), data.normal(points // 10, 2))


def burgers(nn, data: Data):
    """Burgers' equation, by nested `grad`, in the deep and narrow network of Raissi et al."""
    points, width = data.sizes(cpu=(4000, 20), accelerator=(131_072, 64))

    def loss(layers, t, x):
        def u(t, x):
            return mark_swappable(nn, mlp)(nn.tanh, layers, jnp.stack([t, x]))[0]

        def residual(t, x):
            u_t, u_x = jax.grad(u, (0, 1))(t, x)
            return u_t + u(t, x) * u_x - 0.01 / jnp.pi * jax.grad(jax.grad(u, 1), 1)(t, x)

        return mean_square(jax.vmap(residual)(t, x))

    return make_training_step(
        loss, data.dense(2, *[width] * 6, 1), data.normal(points), data.normal(points)
    )


def force_field(nn, data: Data, *, activation: str):
    """Fits forces, as the gradient of an energy that is a network on each pair of atoms."""
    atoms, basis, width = data.sizes(cpu=(70, 16, 64), accelerator=(512, 32, 128))

    def energy(layers, positions):
        distances = jnp.sqrt(jnp.sum((positions[:, None] - positions) ** 2, -1) + 1e-2)
        centres = jnp.linspace(0, 4, basis, dtype=positions.dtype)
        features = jnp.exp(-4 * (distances.reshape(-1, 1) - centres) ** 2)
        return mark_swappable(nn, mlp)(getattr(nn, activation), layers, features).sum()

    def loss(layers, positions, forces):
        return mean_square(jax.grad(energy, 1)(layers, positions) + forces)

    layers = data.dense(basis, width, width, 1)
    return make_training_step(loss, layers, data.normal(atoms, 3), data.normal(atoms, 3))


def signed_distance(nn, data: Data):
    """A neural field with the eikonal loss, and the sharp softplus of Gropp et al."""
    points, width = data.sizes(cpu=(4096, 64), accelerator=(65_536, 256))

    def loss(layers, points):
        field = _make_scalar_field(nn, functools.partial(nn.softplus, beta=100.0), layers)
        distance, normal = jax.vmap(jax.value_and_grad(field))(points)
        return abs(distance).mean() + mean_square(jnp.linalg.norm(normal, axis=-1) - 1)

    return make_training_step(loss, data.dense(3, *[width] * 4, 1), data.normal(points, 3))


def gradient_penalty(nn, data: Data, *, activation: str):
    """A Wasserstein critic, with the penalty on its gradient between real and fake samples."""
    batch, features, width = data.sizes(cpu=(1024, 32, 96), accelerator=(16_384, 256, 1024))

    def loss(layers, real, fake):
        def critic(x):
            return mark_swappable(nn, mlp)(getattr(nn, activation), layers, x).mean()

        gradients = batch * jax.grad(critic)((real + fake) / 2)
        return (
            critic(fake) - critic(real) + 10 * mean_square(jnp.linalg.norm(gradients, axis=-1) - 1)
        )

    layers = data.dense(features, width, width, width, 1)
    return make_training_step(
        loss, layers, data.normal(batch, features), data.normal(batch, features)
    )


def normalising_flow(nn, data: Data):
    """A continuous normalising flow, which integrates the divergence of its velocity."""
    batch, width, steps = data.sizes(cpu=(512, 64, 8), accelerator=(16_384, 256, 16))

    def loss(layers, points):
        velocity = functools.partial(mark_swappable(nn, mlp), nn.softplus, layers)

        def euler(state, _):
            z, log_density = state
            divergence = jnp.trace(jax.vmap(jax.jacfwd(velocity))(z), axis1=1, axis2=2)
            return (z + velocity(z) / steps, log_density + divergence / steps), None

        start = points, jnp.zeros(batch, points.dtype)
        (z, log_density), _ = jax.lax.scan(euler, start, length=steps)
        return mean_square(z) - log_density.mean()

    return make_training_step(loss, data.dense(2, width, width, 2), data.normal(batch, 2))
