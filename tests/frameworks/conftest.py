"""Configures the frameworks whose behaviour depends on import order."""

import importlib
import os

# Keras reads its backend at import time. The tests compare jact with its JAX backend.
os.environ["KERAS_BACKEND"] = "jax"
# If it is imported after TensorFlow, Distrax requires a package that it does not use.
importlib.import_module("distrax")
