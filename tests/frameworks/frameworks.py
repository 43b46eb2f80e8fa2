"""Looks up an activation in a framework, and computes its value and gradient there."""

import functools

import jax
import jax.numpy as jnp
import keras
import numpy as np
import tensorflow as tf
import torch
from transformers.activations import ACT2FN

from .timm_layers import create_act

DIFFERENTIABLE = ("huggingface", "torch", "timm", "keras", "tensorflow")


def get_activation(convention, name, **arguments):
    """Returns the framework's function or layer. `arguments` use the framework's names."""
    if convention == "huggingface":
        return ACT2FN[name]
    if convention == "timm":
        return create_act.get_act_layer(name)()
    if name.islower():
        module = {"torch": torch.nn.functional, "keras": keras.activations, "tensorflow": tf.nn}
        return functools.partial(getattr(module[convention], name), **arguments)
    if convention == "torch":
        return getattr(torch.nn, name)(**arguments).eval()
    if name == "ThresholdedReLU":
        # Written in TensorFlow whatever the backend, so it bypasses Keras's conversions.
        return tf.keras.layers.ThresholdedReLU(**arguments).call
    return getattr(keras.layers, name)(**arguments)


def evaluate_in_jax(function, x, cotangent):
    if isinstance(function, keras.Layer):
        function.build(x.shape)
    y, pull_back = jax.vjp(function, jnp.asarray(x))
    return y, *pull_back(jnp.asarray(cotangent(y.shape)))


def evaluate_in_torch(function, x, cotangent):
    x = torch.tensor(x, requires_grad=True)
    y = function(x)
    y.backward(torch.tensor(cotangent(y.shape)))
    return y.detach(), x.grad


def evaluate_in_tensorflow(function, x, cotangent):
    x = tf.Variable(x)
    with tf.GradientTape() as tape:
        y = function(x)
    return y, tape.gradient(y, x, tf.constant(cotangent(y.shape)))


def make_ones(shape):
    return np.ones(shape, np.float32)


def evaluate_activation(convention, name, x, cotangent=make_ones, **arguments):
    """Returns the framework's value at `x`, and the gradient for `cotangent(shape)`."""
    engines = {
        "huggingface": evaluate_in_torch,
        "torch": evaluate_in_torch,
        "timm": evaluate_in_torch,
        "keras": evaluate_in_jax,
    }
    engine = (
        evaluate_in_tensorflow
        if name == "ThresholdedReLU"
        else engines.get(convention, evaluate_in_tensorflow)
    )
    results = engine(
        get_activation(convention, name, **arguments), np.asarray(x, np.float32), cotangent
    )
    value, gradient = (r.numpy() if hasattr(r, "numpy") else np.asarray(r) for r in results)
    return {"value": value, "gradient": gradient}
