"""Revives the dead units of a DQN agent that trains with Flax's `TrainState`.

python examples/diagnostics/dqn.py

The agent plays Catch: it moves a paddle left or right to catch a falling ball. The loss is that
of double DQN, so it calls the online network twice and the target network once. Training starts
from a network in which most units are dead, as they can be after a period of divergence.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from flax.training import train_state

from jact import diagnostics

SIZE, WIDTH, LIVE_UNITS = 7, 32, 2
STEPS, BATCH_SIZE, TARGET_PERIOD, DISCOUNT = 4000, 64, 100, 0.9


class QNetwork(linen.Module):
    @linen.compact
    def __call__(self, positions):
        x = jax.nn.one_hot(positions, SIZE).reshape(len(positions), -1)
        for _ in range(2):
            x = linen.relu(linen.Dense(WIDTH)(x))
        return linen.Dense(3)(x)


class TrainState(train_state.TrainState):
    """Adds the target network, and passes `stats` to the optimiser."""

    target_params: dict

    def apply_gradients(self, *, grads, stats):
        updates, opt_state = self.tx.update(grads, self.opt_state, self.params, stats=stats)
        params = optax.apply_updates(self.params, updates)
        return self.replace(step=self.step + 1, params=params, opt_state=opt_state)


def step_environment(positions, actions):
    """Each row of `positions` is the ball's row, the ball's column and the paddle's column."""
    row, column, paddle = positions.T
    row, paddle = row + 1, (paddle + actions - 1).clip(0, SIZE - 1)
    is_done = row == SIZE - 1
    rewards = is_done * jnp.where(paddle == column, 1.0, -1.0)
    return jnp.stack([row, column, paddle], 1), rewards, is_done


def sample_transitions(key):
    """Samples random transitions, in place of a replay buffer filled by a random policy."""
    position_key, action_key = jax.random.split(key)
    limits = jnp.array([SIZE - 1, SIZE, SIZE])
    positions = jax.random.randint(position_key, (BATCH_SIZE, 3), 0, limits)
    actions = jax.random.randint(action_key, (BATCH_SIZE,), 0, 3)
    return positions, actions, *step_environment(positions, actions)


def init_params(key):
    return QNetwork().init(key, jnp.zeros((1, 3), int))


def compute_loss(params, batch):
    target_params, (positions, actions, next_positions, rewards, is_done) = (
        batch["target"],
        batch["transitions"],
    )
    rows = jnp.arange(BATCH_SIZE)
    next_actions = QNetwork().apply(params, next_positions).argmax(-1)
    with jax.named_scope("target"):
        next_values = QNetwork().apply(target_params, next_positions)[rows, next_actions]
    targets = rewards + DISCOUNT * ~is_done * next_values
    return optax.huber_loss(QNetwork().apply(params, positions)[rows, actions], targets).mean()


def train(tx, params, key):
    def run_step(state, key):
        batch = {"target": state.target_params, "transitions": sample_transitions(key)}
        watched = diagnostics.watch(compute_loss, exclude="target*")
        grads, stats = jax.grad(watched, has_aux=True)(state.params, batch)
        state = state.apply_gradients(grads=grads, stats=stats)
        target = optax.periodic_update(state.params, state.target_params, state.step, TARGET_PERIOD)
        return state.replace(target_params=target), None

    state = TrainState.create(apply_fn=QNetwork().apply, params=params, tx=tx, target_params=params)
    return jax.lax.scan(run_step, state, jax.random.split(key, STEPS))[0].params


@jax.jit
def evaluate(params):
    """Returns the fraction of all initial positions that end in a catch, and of dead units."""
    positions = jnp.indices((1, SIZE, SIZE)).reshape(3, -1).T
    for _ in range(SIZE - 1):
        actions = QNetwork().apply(params, positions).argmax(-1)
        positions, rewards, _ = step_environment(positions, actions)
    every_position = jnp.indices((SIZE,) * 3).reshape(3, -1).T
    _, stats = diagnostics.watch(QNetwork().apply)(params, every_position)
    return jnp.mean(rewards > 0), jnp.mean(jnp.array([counts.dead for counts in stats.values()]))


def main():
    init_key, revival_key, train_key = jax.random.split(jax.random.key(0, impl="rbg"), 3)
    params = jax.jit(init_params)(init_key)
    for name in ("Dense_0", "Dense_1"):
        params["params"][name]["bias"] = np.float32(np.where(np.arange(WIDTH) < LIVE_UNITS, 0, -10))

    adam = optax.adam(3e-3)
    batch = {"target": params, "transitions": jax.eval_shape(sample_transitions, train_key)}
    optimizers = {
        "Adam": optax.with_extra_args_support(adam),
        "Adam with `reviving`": diagnostics.reviving(
            adam, compute_loss, init_params, batch, key=revival_key, every=200, exclude="target*"
        ),
    }
    print("| Optimiser | Balls caught | Dead units |\n| --- | --- | --- |")
    results = []
    for name, tx in optimizers.items():
        caught, dead = evaluate(jax.jit(functools.partial(train, tx))(params, train_key))
        print(f"| {name} | {caught:.0%} | {dead:.0%} |")
        results.append((caught, dead))

    (plain_caught, plain_dead), (revived_caught, revived_dead) = results
    assert plain_dead > 0.9 > 0.1 > revived_dead, "only revival must reduce dead units"
    assert revived_caught >= 0.95 > 0.8 > plain_caught, "only the revived agent learns the game"


if __name__ == "__main__":
    main()
