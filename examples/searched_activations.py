"""Compares the best candidates of "Searching for Activation Functions" on digits.

The paper is by Ramachandran, Zoph and Le (2017), https://arxiv.org/abs/1710.05941.
"""

import itertools

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jact

CANDIDATES = {
    "x σ(βx)": jact.define(lambda x, beta=1.0: x * jact.sigmoid(beta * x)),
    "max(x, σ(x))": jact.define(lambda x: jnp.maximum(x, jact.sigmoid(x))),
    "cos(x) - x": jact.define(lambda x: jnp.cos(x) - x),
    "min(x, sin(x))": jact.define(lambda x: jnp.minimum(x, jnp.sin(x))),
    "arctan(x)² - x": jact.define(lambda x: jnp.arctan(x) ** 2 - x),
    "max(x, tanh(x))": jact.define(lambda x: jnp.maximum(x, jact.tanh(x))),
    "sinc(x) + x": jact.define(lambda x: jnp.sinc(x / jnp.pi) + x),
    "x arsinh(x)²": jact.define(lambda x: x * jnp.arcsinh(x) ** 2),
}
SEEDS, STEPS, BATCH, WIDTHS = 5, 600, 64, (64, 64, 64, 10)


def compute_accuracies(activation, x, x_test, y, y_test):
    """Returns the test accuracy of one MLP for each seed."""
    init, optimizer = jact.initializer(activation), optax.adam(3e-3)

    def compute_logits(layers, x):
        for weights, bias in layers[:-1]:
            x = activation(x @ weights + bias)
        return x @ layers[-1][0] + layers[-1][1]

    def compute_loss(layers, batch_indices):
        return -jact.log_softmax(compute_logits(layers, x[batch_indices]))[
            jnp.arange(BATCH), y[batch_indices]
        ].mean()

    def run_step(state, batch_indices):
        updates, moments = optimizer.update(
            jax.grad(compute_loss)(state[0], batch_indices), state[1]
        )
        return (optax.apply_updates(state[0], updates), moments), None

    def train_and_evaluate(key):
        batch_key, *keys = jax.random.split(key, len(WIDTHS))
        shapes = zip(keys, itertools.pairwise(WIDTHS), strict=True)
        layers = [(init(key, shape), jnp.zeros(shape[1])) for key, shape in shapes]
        batches = jax.random.randint(batch_key, (STEPS, BATCH), 0, len(x))
        (layers, _), _ = jax.lax.scan(run_step, (layers, optimizer.init(layers)), batches)
        return jnp.mean(compute_logits(layers, x_test).argmax(-1) == y_test)

    return jax.jit(jax.vmap(train_and_evaluate))(jax.random.split(jax.random.key(0), SEEDS))


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    data = [jnp.asarray(a) for a in train_test_split(images / 16, labels, random_state=0)]
    print("| Activation | Mean accuracy | Range |\n| --- | --- | --- |")
    for name, activation in (CANDIDATES | {"ReLU": jact.relu}).items():
        scores = compute_accuracies(activation, *data)
        print(f"| {name} | {scores.mean():.1%} | {scores.min():.1%} to {scores.max():.1%} |")
        assert scores.min() > 0.9


if __name__ == "__main__":
    main()
