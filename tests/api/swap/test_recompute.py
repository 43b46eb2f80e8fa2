"""`recompute=True` drops activation outputs from the residuals, and changes nothing else."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import jact

RNG = np.random.default_rng(0)
BATCH, WIDTH, HIDDEN = 5, 4, 6
X = np.float32(RNG.normal(size=(BATCH, WIDTH)))
PARAMS = {
    name: np.float32(RNG.normal(size=shape))
    for name, shape in {
        "up": (WIDTH, HIDDEN),
        "value": (WIDTH, HIDDEN),
        "down": (HIDDEN, WIDTH),
    }.items()
}
MASK = RNG.random((BATCH, HIDDEN)) < 0.7


def apply_block(params, x, activation=nn.gelu):
    return activation(x @ params["up"] + 1) @ params["down"]


def apply_gated_block(params, x):
    return (nn.silu(x @ params["up"]) * (x @ params["value"])) @ params["down"]


def apply_convolution(params, x):
    hidden = nn.silu(x @ params["up"]).reshape(1, BATCH, HIDDEN)
    layout = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(hidden, params["down"][None], (1,), "SAME", None, None, layout)


def apply_with_skip(params, x):
    hidden = nn.gelu(x @ params["up"] + 1)
    return hidden @ params["down"] + hidden[:, :WIDTH]


def normalize_rows(x):
    """A layer normalisation as Flax writes it, with one factor for each element."""
    factor = (
        lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1) * np.float32(range(x.shape[-1]))[None]
    )
    return x * factor


def apply_in_scan(params, x):
    return lax.scan(lambda x, _: (apply_block(params, x), None), x, length=1)[0]


# Each model, and its expected number of float32 residuals of shape (BATCH, HIDDEN).
MODELS = {
    "jax.nn": (apply_block, 1),
    "jact": (partial(apply_block, activation=jact.mish), 1),
    "dropout": (partial(apply_block, activation=lambda h: jnp.where(MASK, nn.gelu(h) / 2, 0)), 1),
    "square": (partial(apply_block, activation=lambda h: jnp.square(nn.relu(h))), 1),
    "new axis": (partial(apply_block, activation=lambda h: nn.gelu(h)[None]), 1),
    "gated": (apply_gated_block, 2),
    "convolution": (apply_convolution, 1),
    "skip": (apply_with_skip, 1),
    "gate without matmul": (lambda p, x: nn.silu(x @ p["up"]) * nn.tanh(x @ p["value"]), 2),
    "jitted activation": (partial(apply_block, activation=jax.jit(lambda h: 2 * nn.gelu(h))), 1),
    "formula": (partial(apply_block, activation=lambda h: h * nn.sigmoid(1.7 * h)), 1),
    "jit": (jax.jit(apply_block), 1),
    "scan": (apply_in_scan, 1),
}


def count_hidden_residuals(fn):
    residuals = jax.tree.leaves(jax.eval_shape(lambda: jax.vjp(fn, PARAMS, X)[1]))
    return sum(r.dtype == np.float32 and math.prod(r.shape) == BATCH * HIDDEN for r in residuals)


def lower_gradient(fn):
    return jax.jit(jax.grad(lambda params: (fn(params, X) ** 2).sum())).lower(PARAMS)


@pytest.mark.parametrize(("model", "expected_count"), MODELS.values(), ids=MODELS)
@pytest.mark.usefixtures("differentiable_scan")
def test_only_input_is_a_residual_and_no_matmul_is_recomputed(model, expected_count):
    default, recomputing = jact.swap(model), jact.swap(model, recompute=True)
    assert count_hidden_residuals(default) > expected_count
    assert recomputing.list(PARAMS, X).recomputed == tuple(recomputing.list(PARAMS, X).sites)
    assert count_hidden_residuals(recomputing) == expected_count
    actual, expected = lower_gradient(recomputing), lower_gradient(model)
    for operation in ("stablehlo.dot_general", "stablehlo.convolution"):
        assert actual.as_text().count(operation) == expected.as_text().count(operation)
    for name, gradient in actual.compile()(PARAMS).items():
        np.testing.assert_allclose(gradient, expected.compile()(PARAMS)[name], 1e-4, 1e-4)


def list_large_residuals(fn, *arguments):
    """Returns the dtypes of the float residuals that have BATCH × HIDDEN elements or more."""
    residuals = jax.tree.leaves(jax.eval_shape(lambda: jax.vjp(fn, *arguments)[1]))
    return [r.dtype for r in residuals if r.size >= BATCH * HIDDEN and r.dtype != bool]


# The operations between the activation and the matmul, and the residuals that must remain.
LINKS = {
    "pad": (lambda y: jnp.pad(y, ((2, 0), (0, 0))), 1),
    "reflect": (lambda y: jnp.pad(y, ((1, 1), (0, 0)), "reflect"), 1),
    "concatenate": (lambda y: jnp.concatenate([y, np.ones((2, HIDDEN), np.float32)]), 1),
    "upsample": (lambda y: y.repeat(2, 0), 1),
    # The normalisation's own gradient reads the activation's output.
    "normalize": (normalize_rows, 2),
}


@pytest.mark.parametrize(("link", "expected_count"), LINKS.values(), ids=LINKS)
def test_operations_before_the_matmul_are_recomputed(link, expected_count):
    model = partial(apply_block, activation=lambda h: link(nn.gelu(h)))
    recomputing = jact.swap(model, recompute=True)
    assert len(list_large_residuals(jact.swap(model), PARAMS, X)) > expected_count
    assert len(list_large_residuals(recomputing, PARAMS, X)) == expected_count
    actual, expected = (lower_gradient(f).compile()(PARAMS) for f in (recomputing, model))
    for name, gradient in actual.items():
        np.testing.assert_allclose(gradient, expected[name], 1e-4, 1e-2)


@pytest.mark.usefixtures("differentiable_scan")
def test_recurrent_cell_stores_only_the_inputs_of_its_gates():
    def apply_model(params, x):
        def update_state(state, _):
            gate = nn.sigmoid(x @ params["up"] + state)
            return gate * state + nn.tanh(x @ params["value"] - state) * gate, None

        return lax.scan(update_state, jnp.ones((BATCH, HIDDEN)), length=3)[0]

    recomputing = jact.swap(apply_model, recompute=True)
    # The state and two inputs. By default there are also the two outputs.
    assert len(list_large_residuals(recomputing, PARAMS, X)) == 3
    assert len(list_large_residuals(jact.swap(apply_model), PARAMS, X)) == 5
    actual, expected = (lower_gradient(f).compile()(PARAMS) for f in (recomputing, apply_model))
    for name, gradient in actual.items():
        np.testing.assert_allclose(gradient, expected[name], 1e-4, 1e-4)


@pytest.mark.parametrize("glu", [nn.glu, jact.glu])
def test_glu_stores_only_its_input(glu):
    def apply_model(x, weights):
        return glu(x) @ weights

    arguments = np.tile(X @ PARAMS["up"], 2), PARAMS["down"]
    default, recomputing = jact.swap(apply_model), jact.swap(apply_model, recompute=True)
    assert len(list_large_residuals(default, *arguments)) == 3
    assert len(list_large_residuals(recomputing, *arguments)) == 1
    assert len(recomputing.list(*arguments).recomputed) == 1
    actual, expected = (jax.jacrev(f)(*arguments) for f in (recomputing, apply_model))
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


def test_long_recurrence_is_not_recomputed_from_its_start():
    def count_multiplications(step_count):
        def apply_model(params, x):
            state, total = nn.gelu(x @ params["up"]), 0
            for _ in range(step_count):
                state *= 0.5
                total += state @ params["down"]
            return total

        text = lower_gradient(jact.swap(apply_model, recompute=True)).as_text()
        return text.count("stablehlo.multiply")

    assert count_multiplications(60) <= 2 * count_multiplications(30)


ATTENTION_WEIGHTS = {
    "plain": nn.softmax,
    "float32 softmax": lambda x: nn.softmax(x.astype("float32")).astype(x.dtype),
    "dropout": lambda x: jnp.where(MASK, nn.softmax(x) / 0.7, 0),
    "soft cap": lambda x: nn.softmax(jnp.where(MASK[0], 50 * nn.tanh(x / 50), -1e4)),
}


def make_attention(name, dtype):
    arguments = jnp.ones((BATCH, HIDDEN), dtype), jnp.ones((HIDDEN, WIDTH), dtype)
    return lambda logits, values: ATTENTION_WEIGHTS[name](logits) @ values, arguments


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", ATTENTION_WEIGHTS)
def test_attention_stores_one_array_of_the_logits_dtype(name, dtype):
    attention, arguments = make_attention(name, dtype)
    assert list_large_residuals(jact.swap(attention, recompute=True), *arguments) == [dtype]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_only_a_16_bit_softmax_is_recomputed_by_default(dtype):
    attention, arguments = make_attention("plain", dtype)
    swapped = jact.swap(attention)
    assert list_large_residuals(swapped, *arguments) == [dtype]
    assert len(swapped.list(*arguments).recomputed) == (dtype != "float32")
    with jact.portable():
        assert not swapped.list(*arguments).recomputed


GATHERS = {
    "take_along_axis": lambda y, labels: jnp.take_along_axis(y, labels[:, None], -1),
    "index": lambda y, labels: y[np.arange(BATCH), labels],
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("gather", GATHERS.values(), ids=GATHERS)
def test_soft_capped_cross_entropy_stores_only_the_logits(gather, dtype):
    def compute_loss(logits):
        return -gather(nn.log_softmax(3 * nn.tanh(logits / 3)), np.arange(BATCH)).sum()

    logits = jnp.asarray(X @ PARAMS["up"], dtype)
    default, recomputing = jact.swap(compute_loss), jact.swap(compute_loss, recompute=True)
    assert list_large_residuals(default, logits) == [dtype, dtype]
    assert list_large_residuals(recomputing, logits) == [dtype]
    actual, expected = (np.float32(jax.grad(f)(logits)) for f in (recomputing, default))
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


def test_existing_checkpoint_is_unchanged():
    model = jax.checkpoint(apply_block, policy=jax.checkpoint_policies.everything_saveable)
    swapped = jact.swap(model, recompute=True)
    assert swapped.list(PARAMS, X).recomputed == ()
    assert count_hidden_residuals(swapped) == count_hidden_residuals(jact.swap(model))


def test_only_selected_sites_are_recomputed():
    def apply_model(params, x):
        return apply_block(params, apply_block(params, x), jact.silu)

    swapped = jact.swap(apply_model, exclude="*gelu", recompute=True)
    assert str(swapped.list(PARAMS, X)) == "Recomputed: up/silu\nUnchanged: up/gelu"


def test_a_replacement_is_recomputed():
    def compute_loss(scale):
        replacements = {"gelu": lambda x: scale * x}
        return jact.swap(apply_block, replacements, recompute=True)(PARAMS, X).sum()

    expected = ((X @ PARAMS["up"] + 1) @ PARAMS["down"]).sum()
    np.testing.assert_allclose(jax.grad(compute_loss)(2.0), expected, 1e-5)


def test_recompute_must_be_a_bool():
    with pytest.raises(TypeError, match="recompute must be a bool, got recompute='all'"):
        jact.swap(apply_block, recompute="all")
