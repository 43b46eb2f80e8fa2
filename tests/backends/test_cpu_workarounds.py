"""Each workaround for XLA's CPU compiler has its effect, and changes no result."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from jact._core.registry import ACTIVATIONS
from jact._functions import softmax as softmax_module
from jact._xla import dispatch, fusion, partitions, reductions
from tools.benchmarks.models.derivatives import physics_informed
from tools.benchmarks.models.language import head
from tools.benchmarks.models.parts import Data
from tools.benchmarks.models.stacks import gru

pytestmark = pytest.mark.polynomial


@pytest.fixture(autouse=True)
def use_cpu_device():
    with jax.default_device(jax.devices("cpu")[0]):
        yield
    jax.clear_caches()


def compile_function(function, *shapes):
    jax.clear_caches()
    return jax.jit(function).lower(*(jnp.ones(shape) for shape in shapes)).compile()


def get_fusion_bodies(function, *shapes):
    """Returns the HLO text of each fused computation."""
    return compile_function(function, *shapes).as_text().split("\n}\n")[:-1]


def count_temporary_arrays(function, *shapes):
    return compile_function(function, *shapes).memory_analysis().temp_size_in_bytes / (
        4 * 512 * 512
    )


def get_feed_forward_fusions(tokens):
    def compute_loss(up, down, x):
        return jnp.sum((jact.gelu(x @ up) @ down) ** 2)

    return get_fusion_bodies(
        jax.grad(compute_loss, (0, 1, 2)), (32, 128), (128, 32), (4, tokens, 32)
    )


def check_second_order_memory_is_halved():
    def measure_scratch_bytes(nn):
        step, arguments = physics_informed(nn, Data("float32"), activation="silu", order=2)
        jax.clear_caches()
        return jax.jit(step).lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    return measure_scratch_bytes(jact) <= measure_scratch_bytes(jax.nn) / 2


def check_transposes_contain_no_arithmetic():
    bodies = [*get_feed_forward_fusions(96), *get_feed_forward_fusions(512)]
    transposes = [body for body in bodies if " transpose(" in body]
    assert transposes
    return not any(re.search(r" (select|divide)\(", body) for body in transposes)


def check_sum_stores_one_array():
    return count_temporary_arrays(lambda x: jact.silu(x).sum(-1), (512, 512)) <= 1.1


def check_strided_gates_are_unfused():
    def compute_loss(h):
        return jnp.sum(jact.swiglu(h[:, ::2], h[:, 1::2]) ** 2)

    bodies = get_fusion_bodies(jax.grad(compute_loss), (512, 512))
    assert any(" pad(" in body for body in bodies)
    return not any(" pad(" in body and "round-nearest-even(" in body for body in bodies)


def check_partitioned_kernel_has_long_rows():
    text = compile_function(jact.silu, (70_001, 2)).as_text()
    (row_length,) = re.findall(r'= f32\[\d+,(\d+)\]\S* fusion\(.*partitions":\["', text)
    return int(row_length) >= 32


def check_tangent_sum_has_no_reduce():
    def compute_loss(x, tangents):
        return jax.vmap(lambda t: jax.jvp(jact.tanh, (x,), (t,))[1], 1)(tangents) ** 2

    def compute_gradient(x, tangents, cotangent):
        return jax.vjp(lambda x: compute_loss(x, tangents), x)[1](cotangent)

    return (
        " reduce("
        not in compile_function(compute_gradient, (512, 64), (512, 3, 64), (3, 512, 64)).as_text()
    )


def check_softmax_fusion_count():
    jact_hlo, jax_hlo = (compile_function(m.softmax, (512, 512)).as_text() for m in (jact, jax.nn))
    return jact_hlo.count(" fusion(") <= jax_hlo.count(" fusion(")


def check_16_bit_head_holds_one_float32_copy():
    step, arguments = head(jact, Data("bfloat16", abstract=True))
    jax.clear_caches()
    scratch = jax.jit(step).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    # The logits and their cotangent take 2 bytes each, and the copy takes 4.
    return scratch / (arguments[0][0].shape[0] * arguments[0][1].shape[1]) <= 8.1


def check_recurrent_gates_have_separate_kernels():
    forward, arguments = gru(jact, Data("float32", abstract=True), trains=False)
    jax.clear_caches()
    bodies = jax.jit(forward).lower(*arguments).compile().as_text().split("\n}\n")
    return max(body.count(" round-nearest-even(") for body in bodies) == 1


def check_eager_call_has_few_operations():
    jax.clear_caches()
    eager_function = ACTIVATIONS["softplus"].op._default_jitted
    return eager_function.lower(jnp.ones(100)).compile().cost_analysis()["flops"] < 1000


def reduce_with_jnp(initial, combine, x, axes):
    return (jnp.sum if combine is jax.lax.add else jnp.max)(x, axes, initial=initial)


def allow_array_cse(x, label, original=fusion.prevent_cse):
    return x if x.ndim else original(x, label)


# Each workaround's check, and the `monkeypatch.setattr` arguments that disable the workaround.
WORKAROUNDS = {
    check_second_order_memory_is_halved: (fusion, "prevent_cse", allow_array_cse),
    check_transposes_contain_no_arithmetic: (fusion, "stop_fusion_into_consumers", lambda y, _: y),
    check_sum_stores_one_array: (fusion, "_MIN_MAP_SIZE", np.inf),
    check_strided_gates_are_unfused: (fusion, "call_unfused", lambda f, *xs: f(*xs)),
    check_partitioned_kernel_has_long_rows: (partitions, "_MIN_SIZE", np.inf),
    check_eager_call_has_few_operations: (dispatch, "_MAX_SIZE", 0),
    check_tangent_sum_has_no_reduce: (reductions, "_MAX_UNROLLED_TERMS", 0),
    check_16_bit_head_holds_one_float32_copy: (softmax_module, "delay_cotangent", lambda t, _: t),
    check_recurrent_gates_have_separate_kernels: (fusion, "materialize", lambda y: y),
    check_softmax_fusion_count: (reductions, "reduce_with_init", reduce_with_jnp),
}


@pytest.mark.parametrize(
    "check_effect", WORKAROUNDS, ids=lambda check_effect: check_effect.__name__
)
def test_workaround_is_effective_and_still_needed(check_effect, monkeypatch):
    assert check_effect()
    monkeypatch.setattr(*WORKAROUNDS[check_effect])
    assert not check_effect(), "XLA no longer needs this workaround."


@pytest.mark.parametrize("shape", [(1, 47, 51), (2001,), (331, 307), (20_011, 3)])
def test_result_is_independent_of_array_size(shape):
    rng = np.random.default_rng(0)
    x, cotangent = (rng.normal(0, 3, shape).astype(np.float32) for _ in range(2))
    beta = rng.uniform(1, 2, shape[-1]).astype(np.float32)

    def compute_value_and_gradient(x, beta, cotangent):
        y, pullback = jax.vjp(lambda x: jact.swiglu(jact.silu(x, beta=beta), x), x)
        return y, *pullback(cotangent)

    elements = [np.broadcast_to(array, shape).ravel() for array in (x, beta, cotangent)]
    scalar_results = jax.lax.map(lambda xs: compute_value_and_gradient(*xs), elements)
    for actual, expected in zip(
        jax.jit(compute_value_and_gradient)(x, beta, cotangent), scalar_results, strict=True
    ):
        np.testing.assert_allclose(actual.ravel(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((17,), "float32"), ((3, 1, 37), "bfloat16"), ((32, 64), "float32")]
)
def test_eager_call_matches_jit(shape, dtype):
    rng = np.random.default_rng(0)
    x, beta = jnp.asarray(rng.normal(0, 3, shape), dtype), jnp.linspace(1, 2, shape[-1])

    def compute_value_and_gradient(x, beta):
        y, pullback = jax.vjp(lambda x, beta: jact.swiglu(jact.silu(x, beta=beta), x), x, beta)
        return y, jact.glu(jnp.stack([x, x]), 0), *pullback(x)

    results = compute_value_and_gradient(x, beta), jax.jit(compute_value_and_gradient)(x, beta)
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype == expected.dtype
        tolerance = 8 * float(jnp.finfo(dtype).eps)
        np.testing.assert_allclose(np.float32(actual), np.float32(expected), tolerance, tolerance)


@pytest.mark.parametrize("name", ["gelu", "sigmoid", "elu", "hard_silu"])
def test_vmap_over_axis_1_adds_no_transpose_or_copy(name):
    def compute_value_and_gradient(x, cotangent):
        y, pullback = jax.vjp(jax.vmap(getattr(jact, name), 1, 1), x)
        return y, pullback(cotangent)

    assert not re.search(
        r" (transpose|copy)\(",
        compile_function(compute_value_and_gradient, (256, 256), (256, 256)).as_text(),
    )
