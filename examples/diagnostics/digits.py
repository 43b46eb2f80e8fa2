"""The data, and the MLP and its training loop, that the examples share."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jact


def load_dataset():
    """Returns scikit-learn's 8 × 8 digits as (images, labels) for training and for testing."""
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.2, random_state=0
    )
    return (x, y), (x_test, y_test)


def iter_batches(data, size=256):
    for start in range(0, len(data[0]), size):
        yield tuple(part[start : start + size] for part in data)


@functools.partial(jax.jit, static_argnames=("hidden", "initializer"))
def init_params(key, hidden, initializer=jax.nn.initializers.he_normal):
    layer_shapes = list(itertools.pairwise([64, *hidden, 10]))
    layers = [
        {"w": initializer()(layer_key, shape), "b": jnp.zeros(shape[1])}
        for layer_key, shape in zip(
            jax.random.split(key, len(layer_shapes)), layer_shapes, strict=True
        )
    ]
    return {"hidden": layers[:-1], "head": layers[-1]}


def apply_mlp(params, x, activation=jact.relu):
    for layer in params["hidden"]:
        x = activation(x @ layer["w"] + layer["b"])
    return x @ params["head"]["w"] + params["head"]["b"]


def make_cross_entropy_loss(model):
    def compute_loss(params, batch):
        logits = model(params, batch[0])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    return compute_loss


def compute_accuracy(model, params, data):
    return 100 * float(jnp.mean(model(params, data[0]).argmax(-1) == data[1]))


@functools.partial(jax.jit, static_argnames=("loss", "optimizer", "steps"))
def train(loss, optimizer, params, opt_state, data, key, steps):
    def run_step(state, key):
        params, opt_state = state
        batch_indices = jax.random.randint(key, (32,), 0, len(data[0]))
        gradients = jax.grad(loss)(params, (data[0][batch_indices], data[1][batch_indices]))
        updates, opt_state = optimizer.update(gradients, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), None

    return jax.lax.scan(run_step, (params, opt_state), jax.random.split(key, steps))[0]
