"""Shows that units that die at a high learning rate stay dead at a low one, unless revived.

python examples/diagnostics/dying_relu.py
"""

import digits
import jax
import numpy as np
import optax

from jact import diagnostics

HIDDEN = (64, 64, 64)
TRAIN, TEST = digits.load_dataset()
loss = digits.make_cross_entropy_loss(digits.apply_mlp)
# The learning rate is in the optimiser state, so all runs share one compiled training loop.
optimizer = optax.inject_hyperparams(optax.adam)(learning_rate=0.0)


def train(params, opt_state, rate, key, rounds=1):
    """Runs 2,000 steps of Adam in each round."""
    opt_state = optax.tree.set(opt_state, learning_rate=np.float32(rate))
    for value in jax.random.split(key, rounds):
        params, opt_state = digits.train(loss, optimizer, params, opt_state, TRAIN, value, 2000)
    return params, opt_state


def run_trial(seed, first_rate, second_rate, rounds):
    """Returns the report, and the final test accuracy without revival and with it."""
    keys = jax.random.split(jax.random.key(seed), 4)
    params = digits.init_params(keys[0], HIDDEN)
    params, opt_state = trained = train(params, optimizer.init(params), first_rate, keys[1])

    report = diagnostics.diagnose(digits.apply_mlp, params, [TRAIN[0]])
    fresh = digits.init_params(keys[2], HIDDEN)
    revived = diagnostics.revive(report, params, fresh, optimizer=optimizer, opt_state=opt_state)
    before, after = (digits.apply_mlp(value, TRAIN[0]) for value in (params, revived[0]))
    np.testing.assert_array_equal(after, before)

    final_params = [train(*state, second_rate, keys[3], rounds)[0] for state in (trained, revived)]
    return report, [
        digits.compute_accuracy(digits.apply_mlp, params, TEST) for params in final_params
    ]


def run_experiment(*rates, rounds, seeds=5):
    """Prints and returns the means over the seeds of dead units and of both accuracies."""
    reports, accuracies = zip(
        *(run_trial(seed, *rates, rounds) for seed in range(seeds)), strict=True
    )
    dead = 100 * np.mean([site.dead for report in reports for site in report.sites])
    baseline, revived = np.mean(accuracies, 0)
    setting = f"{rates[0]}, then {rates[1]} for {2000 * rounds:,} steps | {seeds}"
    print(f"| {setting} | {dead:.1f}% | {baseline:.1f}% | {revived:.1f}% |")
    return dead, baseline, revived


def main():
    print("| Learning rate | Seeds | Dead units | Test accuracy, left alone | Revived |")
    print("| --- " * 5 + "|")
    dead, baseline, revived = run_experiment(0.1, 0.001, rounds=4)
    assert dead > 85, "most units must be dead after the high learning rate"
    assert baseline < 70, "a low learning rate must not restore accuracy"
    assert revived > 95, "revival must restore accuracy"

    # At this learning rate the variance between seeds is too high for a comparison with 5 seeds.
    _, baseline, revived = run_experiment(0.05, 0.05, rounds=1, seeds=16)
    assert revived >= baseline, "revival must not reduce accuracy at a constant high learning rate"

    dead, baseline, revived = run_experiment(0.001, 0.001, rounds=1)
    assert dead < 15
    assert min(baseline, revived) > 97, "both runs must be accurate at a low learning rate"


if __name__ == "__main__":
    main()
