"""Third-party jaxpr interpreters work inside `portable`."""

import distrax
import folx
import jax
import numpy as np
import onnxruntime
import pytest
from jax2onnx import to_onnx

import jact
from tests.reference.cases import CASES, parametrize_cases

OPERATORS = {
    "celu": "Celu",
    "elu": "Elu",
    "exponential": "Exp",
    "geglu": "Gelu",
    "gelu": "Gelu",
    "hard_sigmoid": "HardSigmoid",
    "hard_silu": "HardSwish",
    "identity": "Identity",
    "leaky_relu": "LeakyRelu",
    "log_softmax": "LogSoftmax",
    "mish": "Mish",
    "relu": "Relu",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "sine": "Sin",
    "soft_sign": "Softsign",
    "softmax": "Softmax",
    "softplus": "Softplus",
    "tanh": "Tanh",
    "thresholded_relu": "ThresholdedRelu",
}


@parametrize_cases(case for case in CASES if case.kind in ("elementwise", "gated") or case.peer)
def test_onnx_export_matches_jax(case):
    rng = np.random.default_rng(0)
    inputs = [
        rng.normal(0, 3, (6, 8)).astype(np.float32) for _ in range(1 + (case.kind == "gated"))
    ]
    inputs = [case.map_into_domain(x) for x in inputs]
    with jact.portable():
        model = to_onnx(lambda *xs: case.function(*xs), inputs=[(6, 8)] * len(inputs))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (y,) = session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})
    np.testing.assert_allclose(
        y, case.function(*inputs), rtol=1e-5, atol=1e-4 if case.name == "sine" else 3e-6
    )
    if case.name in OPERATORS and (case.is_default or case.peer):
        assert OPERATORS[case.name] in [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", ["tanh", "silu", "gelu"])
def test_folx_laplacian_and_flops_equal_jax_nn(name):
    rng = np.random.default_rng(0)
    first, second, x = (rng.normal(size=s).astype(np.float32) for s in ((3, 64), (64, 64), (64, 3)))

    def compute_laplacian(library):
        activation = getattr(library, name)

        def apply_network(x):
            return activation(activation(x @ first) @ second / 8).sum()

        forward = folx.forward_laplacian(apply_network, sparsity_threshold=6)
        compiled = jax.jit(lambda x: forward(x).laplacian).lower(x).compile()
        return compiled(x), compiled.cost_analysis()["flops"]

    with jact.portable():
        assert compute_laplacian(jact) == compute_laplacian(jax.nn)


def test_folx_laplacian_is_correct_for_lisht():
    x = np.linspace(-2, 2, 6, dtype=np.float32)
    with jact.portable():
        actual = folx.forward_laplacian(jact.lisht, sparsity_threshold=6)(x).laplacian
    np.testing.assert_allclose(actual, jax.vmap(jax.grad(jax.grad(jact.lisht)))(x), atol=1e-5)


@pytest.mark.parametrize(
    ("bijector", "expected"),
    [(jact.tanh, -0.8725), (jact.exponential, -0.4397)],
)
@pytest.mark.filterwarnings("ignore:The 'warn' function is deprecated")  # In Distrax.
def test_distrax_inverts_a_function(bijector, expected):
    with jact.portable():
        density = distrax.Transformed(distrax.Normal(0.0, 1.0), bijector).log_prob(0.3)
    assert density == pytest.approx(expected, abs=1e-4)
