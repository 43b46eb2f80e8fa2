"""The model that generated the files in diagnostics_format2/, using only the public API.

`write_fixtures` made those files, with the library at commit a489c99.
"""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp

from jact import diagnostics

BATCH = np.linspace(-1, 1, 48, dtype=np.float32).reshape(16, 3)


def init_params(key):
    keys = jax.random.split(key)
    return {
        "hidden": {"w": jax.random.uniform(keys[0], (3, 4)), "b": jnp.full(4, 0.5)},
        "head": jax.random.normal(keys[1], (4, 1)),
    }


def make_params():
    """Returns parameters in which unit 1 is dead."""
    hidden = {"w": jnp.full((3, 4), 0.25), "b": jnp.array([0.5, -50.0, 0.0, 1.0])}
    return {"hidden": hidden, "head": jnp.ones((4, 1))}


def compute_loss(params, x):
    hidden = jax.nn.relu(x @ params["hidden"]["w"] + params["hidden"]["b"])
    return jnp.mean((hidden @ params["head"] - 1) ** 2)


def compute_two_call_loss(params, x):
    """Adds a site that commit a489c99 could not revive."""
    shared = compute_loss(params["shared"], x) + compute_loss(params["shared"], -x)
    return shared + compute_loss(params["single"], x)


def init_two_call_params(key):
    return dict(zip(("shared", "single"), map(init_params, jax.random.split(key)), strict=True))


def make_optimizer(loss=compute_loss, init=init_params, exclude=()):
    options = {"key": jax.random.key(0), "every": 4, "replacement_rate": 1e-3, "exclude": exclude}
    return diagnostics.reviving(optax.adam(1e-3), loss, init, BATCH, **options)


def train(optimizer, params, state, step_count, loss=compute_loss):
    def run_step(carry, _):
        params, state = carry
        grads, stats = jax.grad(diagnostics.watch(loss), has_aux=True)(params, BATCH)
        updates, state = optimizer.update(grads, state, params, stats=stats)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(run_step, (params, state), length=step_count)[0]


def write_fixtures(output_directory):
    output_directory = Path(output_directory).resolve()
    params, optimizer = make_params(), make_optimizer()
    _, state = train(optimizer, params, optimizer.init(params), 3)
    objects = {
        "report": diagnostics.diagnose(compute_loss, params, [BATCH]),
        "stats": diagnostics.watch(compute_loss)(params, BATCH)[1],
        "state": state,
    }
    objects["text"] = str(objects["report"])
    params = {"shared": params, "single": params}
    optimizer = make_optimizer(compute_two_call_loss, init_two_call_params)
    _, two_call_state = train(optimizer, params, optimizer.init(params), 3, compute_two_call_loss)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(output_directory / "state", state)
        checkpointer.save(output_directory / "two_call_state", two_call_state)
    (output_directory / "objects.pickle").write_bytes(pickle.dumps(objects))
