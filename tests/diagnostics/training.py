"""A compiled training loop for the tests of `reviving`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from jact.diagnostics import reviving, watch

from .models import X, compute_mlp_loss, make_mlp_params

# This generator compiles several times faster than the default.
KEY = jax.random.key(0, impl="unsafe_rbg")
FRESH = make_mlp_params(9, dead=((), ()))
ADAM, ZERO_RATE = optax.adam(1e-3), optax.sgd(0.0)
# Unit 0 of `make_sign_params` is active on all of the first batch, and on none of the second.
SIGNED_BATCHES = np.stack([np.c_[sign * abs(X[:, :1]), X[:, 1:]] for sign in (1, -1)])


def make_init(tree):
    return lambda key: jax.tree.map(jnp.asarray, tree)


def make_reviving(
    optimizer=ZERO_RATE, loss=compute_mlp_loss, fresh=FRESH, batch=X, every=1, **options
):
    return reviving(optimizer, loss, make_init(fresh), batch, key=KEY, every=every, **options)


def make_sign_params():
    """Returns parameters in which unit 0 of the first layer is relu(x[0]), and unit 1 is dead."""
    params = make_mlp_params(dead=((1,), ()))
    params["one"]["w"][:, 0], params["one"]["b"][0] = np.eye(5)[0], 0
    params["two"]["b"][:] = 5
    return params


def compute_gradients(params, x, loss=compute_mlp_loss):
    return jax.grad(watch(loss), has_aux=True)(params, x)


def train(
    tx,
    params,
    step_count,
    loss=compute_mlp_loss,
    x=X,
    *,
    state=None,
    differentiate=None,
    apply_updates=optax.apply_updates,
):
    """Returns the parameters and the state. `differentiate(params, step)` replaces the loss."""

    def run_step(carry, step):
        params, state = carry
        grads, stats = (
            differentiate(params, step) if differentiate else compute_gradients(params, x, loss)
        )
        updates, state = tx.update(grads, state, params, stats=stats)
        return (apply_updates(params, updates), state), None

    return lax.scan(run_step, (params, state or tx.init(params)), jnp.arange(step_count))[0]


def find_zero_rows(weights):
    return np.flatnonzero(~np.any(weights, 1)).tolist()
