"""In a deep sigmoid network the gradient vanishes, though no unit is dead or saturated.

python examples/diagnostics/vanishing_gradients.py [output_directory]
"""

import functools

import digits
import figures
import jax
import optax

import jact
from jact import diagnostics

HIDDEN = (64,) * 10
TRAIN, TEST = digits.load_dataset()


def run_experiment(activation, initializer):
    """Returns the report at initialisation, and the test accuracy after plain SGD."""
    model = functools.partial(digits.apply_mlp, activation=activation)
    loss, optimizer = digits.make_cross_entropy_loss(model), optax.sgd(0.02)
    params = digits.init_params(jax.random.key(0), HIDDEN, initializer)
    report = diagnostics.diagnose(loss, params, [TRAIN])
    state = optimizer.init(params)
    params, _ = digits.train(loss, optimizer, params, state, TRAIN, jax.random.key(1), 2000)
    accuracy = digits.compute_accuracy(model, params, TEST)
    ratio = report.sites[0].gradient.mean() / report.sites[-1].gradient.mean()
    print(f"| `{activation.__name__}`, `{initializer.__name__}` | {ratio:.2g} | {accuracy:.1f}% |")
    return report, accuracy


def main():
    print("| Network | First layer's gradient ÷ last's | Test accuracy |\n| --- | --- | --- |")
    report, accuracy = run_experiment(jact.sigmoid, jax.nn.initializers.glorot_normal)
    figures.save_figure(report.plot, "vanishing-gradients")
    assert report.sites[0].vanishing
    assert not any(site.dead.any() or site.saturated.any() for site in report.sites)
    assert accuracy < 20

    report, accuracy = run_experiment(jact.relu, jax.nn.initializers.he_normal)
    assert not any(site.vanishing or site.exploding for site in report.sites)
    assert accuracy > 90


if __name__ == "__main__":
    main()
