"""Shows that units die in continual learning, and that revival preserves accuracy.

python examples/diagnostics/continual.py [output_directory]

Each task is the digits with their pixels in a new order. All of a method's training, for every
seed, is one compiled program.
"""

import functools

import digits
import figures
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

from jact import diagnostics

TASKS, STEPS, BATCH, SEEDS = 80, 200, 32, 4
TRAIN, TEST = jax.tree.map(jnp.asarray, digits.load_dataset())
METHODS = {
    "no revival": None,
    "dead units": {},
    "ReDo": {"dormancy": 0.1},
    "continual backprop": {"replacement_rate": 1e-3},
}
init = functools.partial(digits.init_params, hidden=(32, 32))
loss = digits.make_cross_entropy_loss(digits.apply_mlp)


def make_optimizer(options):
    adam = optax.adam(0.03)
    if options is None:
        return optax.with_extra_args_support(adam)
    example = jax.tree.map(lambda x: x[:BATCH], TRAIN)
    return diagnostics.reviving(
        adam, loss, init, example, key=jax.random.key(1), every=100, **options
    )


def train_on_tasks(tx, key):
    """Returns the test accuracy and the fraction of dead units after each task."""

    def train_on_task(carry, key):
        permutation = jax.random.permutation(key, 64)
        images = TRAIN[0][:, permutation]

        def run_step(carry, batch_indices):
            params, state = carry
            batch = images[batch_indices], TRAIN[1][batch_indices]
            grads, stats = jax.grad(diagnostics.watch(loss), has_aux=True)(params, batch)
            updates, state = tx.update(grads, state, params, stats=stats)
            return (optax.apply_updates(params, updates), state), None

        carry, _ = jax.lax.scan(
            run_step, carry, jax.random.randint(key, (STEPS, BATCH), 0, len(images))
        )
        logits, stats = diagnostics.watch(digits.apply_mlp)(carry[0], TEST[0][:, permutation])
        dead = jnp.mean(jnp.array([counts.dead for counts in stats.values()]))
        return carry, (jnp.mean(logits.argmax(-1) == TEST[1]), dead)

    params = init(key)
    return jax.lax.scan(train_on_task, (params, tx.init(params)), jax.random.split(key, TASKS))[1]


def plot_curves(curves):
    figure, ax = plt.subplots(figsize=(4.4, 3.4), layout="constrained")
    for (name, curve), color in zip(curves.items(), figures.COLORS, strict=False):
        ax.plot(np.arange(1, TASKS + 1), curve, label=name, color=color)
    ax.set(xlabel="task", ylabel="test accuracy (%)", ylim=(0, 100))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def main():
    keys, curves = jax.random.split(jax.random.key(0), SEEDS), {}
    print("| Method | Accuracy on the last 10 tasks | Dead units |\n| --- | --- | --- |")
    for name, options in METHODS.items():
        results = jax.jit(jax.vmap(functools.partial(train_on_tasks, make_optimizer(options))))(
            keys
        )
        curves[name], dead = 100 * np.mean(results, 1)
        print(f"| {name} | {curves[name][-10:].mean():.1f}% | {dead[-10:].mean():.0f}% |")
    figures.save_figure(functools.partial(plot_curves, curves), "continual")

    final = {name: curve[-10:].mean() for name, curve in curves.items()}
    assert final.pop("no revival") < 50, "without revival, accuracy must be below 50%"
    assert min(final.values()) >= 90, "with revival, accuracy must be at least 90%"


if __name__ == "__main__":
    main()
