"""Each convention has all of its framework's names, and no others."""

import inspect
import re

import keras
import onnx
import tensorflow as tf
import torch
from transformers.activations import ACT2FN

import jact
from jact._conventions.tables import CONFIG_NAMES

from .timm_layers import create_act

CONVENTIONS = ("jax", "huggingface", "torch", "keras", "tensorflow", "onnx")


def normalize_name(name):
    return name.lower().replace("_", "")


def filter_activation_names(names):
    """Returns the `names` that a convention defines or that have an activation's suffix."""
    known = {normalize_name(name) for convention in CONVENTIONS for name in jact.names(convention)}
    activation_pattern = re.compile("elu$|glu$|shrink$|softmax$|sigmoid$|ish$")
    return {
        name
        for name in names
        if normalize_name(name) in known or activation_pattern.search(normalize_name(name))
    }


def test_huggingface_names_are_complete():
    assert set(jact.names("huggingface")) == {*ACT2FN, *CONFIG_NAMES}


def test_timm_names_are_complete():
    assert set(map(normalize_name, jact.names("timm"))) == set(
        map(normalize_name, create_act._ACT_LAYER_DEFAULT)
    )


def test_torch_names_are_complete():
    classes = {*torch.nn.modules.activation.__all__, "Identity"} - {"MultiheadAttention"}
    public = [name for name in dir(torch.nn.functional) if "_" not in (name[0], name[-1])]
    # `linear` is the dense layer.
    assert set(jact.names("torch")) == classes | filter_activation_names(public) - {"linear"}


def test_keras_names_are_complete():
    functions = {name for name, _ in inspect.getmembers(keras.activations, inspect.isfunction)}
    layers = {
        name
        for name, layer in inspect.getmembers(keras.layers, inspect.isclass)
        if ".layers.activations." in layer.__module__
    }
    utilities = {"Activation", "deserialize", "get", "serialize"}
    assert set(jact.names("keras")) == (functions | layers | {"ThresholdedReLU"}) - utilities


def test_tensorflow_names_are_complete():
    assert set(jact.names("tensorflow")) == filter_activation_names(dir(tf.nn))


def test_onnx_names_are_complete():
    operators = {schema.name for schema in onnx.defs.get_all_schemas()}
    assert set(jact.names("onnx")) == filter_activation_names(operators) - {"Identity"}
