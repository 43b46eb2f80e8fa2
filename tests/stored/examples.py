"""Objects that a user might pickle, built only from the public API.

`write_fixture` wrote format1.pickle at commit 3860807. public_format2.pickle holds
`collect_public_objects()` at commit a489c99.
"""

import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jact

CONVENTIONS = ("jax", "huggingface", "torch", "keras", "tensorflow", "onnx")
BETA = np.array([0.5, 1.0, 2.0], np.float32)


def functions():
    modules = (jact, jact.diagnostics, jact.testing)
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def meanings():
    results = {(c, name): jact.get(name, c) for c in CONVENTIONS for name in jact.names(c)}
    return results | {"with an array": jact.get("silu", beta=BETA)}


def magnitude(x):
    return abs(x)


def sign(x):
    return jnp.sign(x)


def make_defined_activation():
    return jact.define(magnitude, derivative=sign, kinks={0.0: 0.25}, name="magnitude")


def make_layer(library):
    return getattr(jact, library).Learnable(jact.get("LeakyReLU", "torch"), negative_slope=BETA)


def collect_public_objects():
    """Returns every public function and class, keyed by (module name, name)."""
    modules = (jact, jact.diagnostics, jact.testing, jact.nnx, jact.linen, jact.equinox)
    return {(m.__name__, name): getattr(m, name) for m in modules for name in m.__all__}


def write_fixture(path):
    parts = {"functions": functions(), "meanings": meanings(), "defined": make_defined_activation()}
    parts |= {library: make_layer(library) for library in ("nnx", "linen", "equinox")}
    # Each entry is pickled separately, so it loads without the other entries' dependencies.
    Path(path).write_bytes(pickle.dumps({k: pickle.dumps(v) for k, v in parts.items()}))
