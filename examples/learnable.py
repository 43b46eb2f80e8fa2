"""Trains PReLU, Swish, Snake, xIELU and a rational unit on digits, in a bfloat16 NNX model.

    python examples/learnable.py [--figures DIRECTORY]

Each runs twice from the same weights: with its parameters frozen, and with them learned.
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jact
from jact.nnx import Learnable


@jact.define
def rational(x, numerator, denominator):
    """A Padé unit. The absolute value keeps its denominator at least 1."""
    return jnp.polyval(numerator, x) / (1 + abs(x * jnp.polyval(denominator, x)))


WIDTH, STEPS = 16, 300
ACTIVATIONS = {
    "PReLU": (jact.leaky_relu, {"negative_slope": jnp.full(WIDTH, 0.25)}),
    "Swish": (jact.silu, {"beta": jnp.ones(WIDTH)}),
    "Snake": (jact.snake, {"alpha": jnp.ones(WIDTH)}),
    "xIELU": (jact.xielu, {"alpha_p": 0.8, "alpha_n": 0.8}),
    # The [3/2] Padé approximant of SiLU.
    "Rational": (
        rational,
        {"numerator": jnp.array([1 / 24, 1 / 4, 1 / 2, 0]), "denominator": jnp.array([1 / 12, 0])},
    ),
}
STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "jact",
}


class Classifier(nnx.Module):
    def __init__(self, activation, rngs):
        self.hidden = nnx.Linear(64, WIDTH, dtype=jnp.bfloat16, rngs=rngs)
        self.activation = activation
        self.output = nnx.Linear(WIDTH, 10, dtype=jnp.bfloat16, rngs=rngs)

    def __call__(self, images):
        return self.output(self.activation(self.hidden(images))).astype(jnp.float32)


@nnx.jit
def train(model, images, labels, gradient_scale):
    """Runs full-batch Adam, and returns the loss at each step."""
    optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)

    def compute_loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    @nnx.scan(in_axes=nnx.Carry, out_axes=(nnx.Carry, 0), length=STEPS)
    def run_steps(carry):
        model, optimizer = carry
        value, gradients = nnx.value_and_grad(compute_loss)(model)
        # A zero gradient freezes a parameter, and lets both runs share one compilation.
        for name in model.activation.parameter_names:
            gradients["activation"][name][...] *= gradient_scale
        optimizer.update(model, gradients)
        return carry, value

    return run_steps((model, optimizer))[1]


def save_figures(results, output_directory):
    """Saves each activation's loss curves and its shape, for light and for dark pages."""
    x = jnp.linspace(-3, 3, 201)
    for theme, foreground, color in (
        ("light", "#444444", "#2a6fdb"),
        ("dark", "#cccccc", "#7fb0ff"),
    ):
        foreground_keys = (
            "text.color",
            "axes.labelcolor",
            "axes.edgecolor",
            "xtick.color",
            "ytick.color",
        )
        with plt.rc_context(dict.fromkeys(foreground_keys, foreground) | STYLE):
            for title, runs in results.items():
                figure, (left, right) = plt.subplots(1, 2, figsize=(4.4, 2.6), layout="constrained")
                for label, line in (
                    ("learned", {"c": color}),
                    ("frozen", {"c": foreground, "ls": "--"}),
                ):
                    layer, losses = runs[label]
                    left.semilogy(losses, label=label, **line)
                    right.plot(x, np.unique(layer(x[:, None]), axis=1), linewidth=1, **line)
                left.set(title=f"{title}: loss", xlabel="step")
                right.set(title="Each channel", xlabel="x")
                figure.legend(loc="outside lower center", ncols=2, frameon=False)
                path = output_directory / f"{title.lower()}-{theme}.svg"
                figure.savefig(path, transparent=True, metadata={"Date": None})
                plt.close(figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--figures", type=Path, help="a directory to save the plots in")
    output_directory = parser.parse_args().figures

    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    print(f"{'':17}{'loss':>8}{'accuracy':>10}  parameters")
    results = {title: {} for title in ACTIVATIONS}
    for title, (function, initial_values) in ACTIVATIONS.items():
        for label in ("frozen", "learned"):
            model = Classifier(Learnable(function, **initial_values), nnx.Rngs(0))
            losses = np.asarray(train(model, images, labels, float(label == "learned")))
            accuracy = np.mean(model(test_images).argmax(-1) == test_labels)
            values = {name: getattr(model.activation, name)[...] for name in initial_values}
            ranges = ", ".join(f"{n} {v.min():.2f} to {v.max():.2f}" for n, v in values.items())
            print(f"{title:9}{label:8}{losses[-1]:8.4f}{accuracy:10.1%}  {ranges}")
            results[title][label] = model.activation, losses
        if accuracy < 0.9 or any(
            jnp.allclose(values[name], initial_values[name]) for name in initial_values
        ):
            raise SystemExit(f"{title} did not train.")
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
        save_figures(results, output_directory)


if __name__ == "__main__":
    main()
