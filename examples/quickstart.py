"""Trains a small classifier with jact, then compares jact with jax.nn on this machine."""

import functools
import statistics
import timeit

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jact

LIBRARIES = (jact, jax.nn)


def train_on_digits() -> float:
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(images / 16, labels, random_state=0)
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(64, 128, rngs=rngs),
        jact.gelu,
        nnx.Linear(128, 64, rngs=rngs),
        jact.silu,
        nnx.Linear(64, 10, rngs=rngs),
        jact.log_softmax,
    )
    optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)

    @nnx.jit
    def run_step(model, optimizer):
        def compute_loss(model):
            return -model(x)[np.arange(len(y)), y].mean()

        optimizer.update(model, nnx.grad(compute_loss)(model))

    for _ in range(200):
        run_step(model, optimizer)
    return float(np.mean(model(x_test).argmax(-1) == y_test))


def make_feed_forward_loss(activation):
    """Returns the loss of residual feed-forward blocks under `scan`, as in a transformer."""

    def apply_block(x, weights):
        return x + activation(x @ weights[0]) @ weights[1], None

    return lambda layers, x: jnp.mean(jax.lax.scan(apply_block, x, layers)[0] ** 2)


def make_poisson_loss(activation):
    """Returns a physics-informed loss, which contains the Laplacian of the network."""

    def evaluate_field(layers, point):
        for weights in layers[:-1]:
            point = activation(point @ weights)
        return (point @ layers[-1])[0]

    def compute_loss(layers, points):
        hessians = jax.vmap(jax.hessian(evaluate_field, 1), (None, 0))(layers, points)
        return jnp.mean((jnp.trace(hessians, axis1=1, axis2=2) - jnp.sin(points).prod(1)) ** 2)

    return compute_loss


def compare_steps(title: str, make_loss, weight_shapes: list, input_shape: tuple) -> None:
    rng = np.random.default_rng(0)
    layers = [jnp.asarray(rng.normal(size=shape) / shape[-2] ** 0.5) for shape in weight_shapes]
    x = jnp.asarray(rng.normal(size=input_shape))
    steps = [jax.jit(jax.grad(make_loss(nn.gelu))).lower(layers, x).compile() for nn in LIBRARIES]
    for actual, expected in zip(*(step(layers, x) for step in steps), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-2 * abs(expected).max())
    times = "".join(f"{1e3 * seconds:9.1f}" for seconds in time_functions(steps, layers, x))
    sizes = "".join(f"{step.memory_analysis().temp_size_in_bytes / 2**20:9.1f}" for step in steps)
    print(f"{title:26}{times}  {sizes}")


def time_functions(functions, *arguments) -> list[float]:
    """Returns each function's median time in seconds. Calls are interleaved to reduce bias."""
    calls = [functools.partial(f, *arguments) for f in functions]
    rounds = [
        [timeit.timeit(lambda call=call: jax.block_until_ready(call()), number=3) for call in calls]
        for _ in range(15)
    ]
    return [statistics.median(seconds) / 3 for seconds in zip(*rounds, strict=True)]


def measure_max_ulp_error(function, exact) -> float:
    """Returns the maximum error in ULP over the bfloat16 numbers in [-8, 8]."""
    x = np.unique(np.linspace(-8, 8, 100_000).astype(jnp.bfloat16))
    expected = exact(x.astype(np.float64))
    error = abs(np.asarray(function(x), np.float64) - expected)
    return float(np.max(error / np.ldexp(1.0, np.frexp(expected)[1] - 8)))


def softplus(x):
    return np.logaddexp(x, 0)


EXACT = {
    "gelu": lambda x: x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * scipy.special.expit(x),
    "softplus": softplus,
    "mish": lambda x: x * np.tanh(softplus(x)),
}


def main() -> None:
    accuracy = train_on_digits()
    print(f"Test accuracy on digits: {accuracy:.1%}")
    assert accuracy > 0.95

    print("\nThe gradient of relu at 0")
    for kink_grad in (None, "left", "right", "mean", 0.3):
        print(f"  kink_grad={kink_grad!r:8} {jax.grad(jact.relu)(0.0, kink_grad=kink_grad):.2g}")

    print(f"\nOne training step of a GELU model, with JAX {jax.__version__}")
    print(f"{'':26}{'time, ms':>18}{'scratch MiB':>20}")
    print(f"{'':26}{'jact':>9}{'jax.nn':>9}{'jact':>11}{'jax.nn':>9}")
    blocks = [(8, 128, 512), (8, 512, 128)]
    compare_steps("8 feed-forward blocks", make_feed_forward_loss, blocks, (512, 128))
    network = [(2, 40), (40, 40), (40, 40), (40, 1)]
    compare_steps("physics-informed network", make_poisson_loss, network, (2000, 2))

    print(f"\nA million elements on this {jax.default_backend().upper()}")
    print(f"{'':10}{'speed-up over jax.nn':>22}{'worst bfloat16 error, ULP':>30}")
    print(f"{'':10}{'float32':>11}{'bfloat16':>11}{'jact':>19}{'jax.nn':>11}")
    x = 2 * jax.random.normal(jax.random.key(0), (1024, 1024))
    for name, exact in EXACT.items():
        functions = jax.jit(getattr(jact, name)), jax.jit(getattr(jax.nn, name))
        times = (time_functions(functions, x.astype(dtype)) for dtype in ("float32", "bfloat16"))
        float32_speedup, bfloat16_speedup = (jax_time / jact_time for jact_time, jax_time in times)
        jact_error, jax_error = (measure_max_ulp_error(function, exact) for function in functions)
        print(
            f"{name:10}{float32_speedup:10.1f}x{bfloat16_speedup:10.1f}x{jact_error:19.2f}{jax_error:11.2f}"
        )


if __name__ == "__main__":
    main()
