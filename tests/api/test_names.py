"""`jact.get` and `jact.names`. tests/frameworks compares the results with each framework."""

import copy
import math
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jact
from jact._conventions.bound import get_function_name
from jact._conventions.tables import CONVENTIONS
from jact._core.registry import ACTIVATIONS
from tests.reference.differences import FAULTS

FRAMEWORK_CONVENTIONS = ("huggingface", "torch", "timm", "keras", "tensorflow", "onnx")
X = np.array([-2.0, -0.25, 0.0, 1.0, 12.0], np.float32)
EXACT_GELU = np.array([x * math.erfc(-x / math.sqrt(2)) / 2 for x in X.tolist()])


def test_jax_convention_returns_library_functions():
    assert set(jact.names()) == {*ACTIVATIONS, "hard_swish", "swish"}
    for name in jact.names():
        assert jact.get(name) is getattr(jact, name)


@pytest.mark.parametrize("convention", FRAMEWORK_CONVENTIONS)
def test_every_name_hashes_compares_and_pickles_by_value(convention):
    for name in jact.names(convention):
        first, second = jact.get(name, convention), jact.get(name, convention)
        assert len({first, second, pickle.loads(pickle.dumps(first)), copy.deepcopy(first)}) == 1


@pytest.mark.parametrize(
    ("convention", "name", "slope", "at_zero"),
    [
        ("jax", "leaky_relu", 0.01, 1),
        ("huggingface", "leaky_relu", 0.01, 0.01),
        ("torch", "LeakyReLU", 0.01, 0.01),
        ("torch", "PReLU", 0.25, 0.25),
        ("keras", "leaky_relu", 0.2, 1),
        ("keras", "LeakyReLU", 0.3, 1),
        ("keras", "PReLU", 0, 0),
        ("tensorflow", "leaky_relu", 0.2, 0.2),
        ("onnx", "LeakyRelu", 0.01, 1),
    ],
)
def test_negative_slope_and_kink_grad_depend_on_convention(convention, name, slope, at_zero):
    gradient = jax.vmap(jax.grad(jact.get(name, convention)))(jnp.array([-1.0, 0.0]))
    assert_allclose(gradient, [slope, at_zero], rtol=1e-6)


@pytest.mark.parametrize("convention", FRAMEWORK_CONVENTIONS)
def test_gelu_is_exact_outside_jax(convention):
    assert_allclose(jact.get("gelu", convention)(X), EXACT_GELU, rtol=2e-6)


@pytest.mark.parametrize(
    ("convention", "name", "parameters", "value", "gradient"),
    [
        ("huggingface", "gelu_10", {}, np.minimum(EXACT_GELU, 10), None),
        ("onnx", "PRelu", {"negative_slope": 0.5}, [-1, -0.125, 0, 1, 12], [0.5, 0.5, 1, 1, 1]),
        (
            "onnx",
            "HardSigmoid",
            {"slope": 0.25, "offset": 0.75},
            [0.25, 0.6875, 0.75, 1, 1],
            [0.25, 0.25, 0.25, 0, 0],
        ),
        ("onnx", "Shrink", {"bias": 0.25}, [-1.75, 0, 0, 0.75, 11.75], [1, 0, 0, 1, 1]),
        (
            "onnx",
            "Selu",
            {"alpha": 2.0, "scale": 3.0},
            np.where(X > 0, 3 * X, 6 * np.expm1(X)),
            np.where(X > 0, 3, 6 * np.exp(X)),
        ),
    ],
)
def test_framework_specific_variants_match_expected_values(
    convention, name, parameters, value, gradient
):
    function = jact.get(name, convention, **parameters)
    assert_allclose(function(X), value, rtol=2e-6)
    assert function(X.astype(jnp.bfloat16)).dtype == jnp.bfloat16
    assert pickle.loads(pickle.dumps(function)) == function
    if gradient is not None:
        assert_allclose(jax.vmap(jax.grad(function))(X), gradient, rtol=2e-6)


@pytest.mark.parametrize("convention", ["torch", "huggingface", "timm"])
def test_pytorch_prelu_broadcasts_along_axis_1(convention):
    slopes = np.float32([0.125, 0.25, 0.5])
    prelu = jact.get("prelu", convention, negative_slope=slopes)
    for shape in ((2, 3), (1, 3, 3), (2, 3, 4, 3)):
        along_last = np.moveaxis(prelu(-np.ones(shape, np.float32)), 1, -1)
        assert_array_equal(along_last, np.broadcast_to(-slopes, along_last.shape))


def test_keras_relu_takes_all_its_arguments():
    relu = jact.get("ReLU", "keras", max_value=5, negative_slope=0.5, threshold=1)
    assert_array_equal(relu(np.array([-3, 0.5, 2, 9])), [-2, -0.25, 2, 5])


def test_t5_names_resolve_to_gated_units():
    names = ("gated-gelu", "gated-silu", "gated-relu")
    assert [jact.get(n, "huggingface") for n in names] == [jact.geglu, jact.swiglu, jact.reglu]


def test_gelu_10_gradient_is_zero_above_10():
    gradient = jax.vmap(jax.grad(jact.get("gelu_10", "huggingface")))
    x, expected = jnp.array([-jnp.inf, 0, 9.5, 10, 11, jnp.inf]), [0, 0.5, 1, 0, 0, 0]
    assert_array_equal(gradient(x), expected)
    with jact.portable():
        assert_allclose(gradient(x[1:-1]), expected[1:-1], atol=1e-6)


def test_a_class_attribute_does_not_bind_the_instance():
    class Block:
        exact = jact.get("gelu", "torch")
        defined = jact.define(lambda x: 2 * x)

    assert_allclose(Block().exact(X), EXACT_GELU, rtol=2e-6)
    assert_allclose(Block().defined(X), 2 * X)


def test_onnx_swiglu_accepts_beta():
    result = jact.get("SwiGLU", "onnx", beta=2.0)(X, 3.0)
    assert_allclose(result, 3 * X / (1 + np.exp(-2 * X)), rtol=2e-6)


def test_onnx_prelu_has_no_default_slope():
    with pytest.raises(TypeError, match="negative_slope"):
        jact.get("PRelu", "onnx")(X)


@pytest.mark.parametrize("name", ["LeakyReLU", "leaky-relu", " Leaky ReLU ", "LEAKY_RELU\n"])
def test_lookup_ignores_case_and_separators(name):
    assert jact.get(name) is jact.leaky_relu
    assert jact.get(name, "torch") == jact.get("leaky_relu", "torch")


def test_only_keras_leaky_relu_is_ambiguous():
    for convention in FRAMEWORK_CONVENTIONS:
        for name in jact.names(convention):
            if convention == "keras" and name in ("LeakyReLU", "leaky_relu"):
                with pytest.raises(ValueError, match=r"'leaky_relu' .*0\.2.*'LeakyReLU' .*0\.3"):
                    jact.get(name.upper(), convention)
            else:
                assert jact.get(name.upper(), convention) == jact.get(name, convention)


def test_default_arguments_are_not_bound():
    assert jact.get("gelu", "torch", approximate=True) is jact.gelu
    assert jact.get("leaky_relu", "keras", negative_slope=0.01) is jact.leaky_relu
    assert jact.get("elu", alpha=1) is jact.elu
    assert repr(jact.get("hardtanh", "torch", low=-1.0)) == "hard_tanh(kink_grad=0.0)"


def test_integer_for_bool_parameter_raises():
    with pytest.raises(TypeError, match="approximate must be a bool"):
        jact.get("gelu", approximate=1)(X)


@pytest.mark.parametrize(
    ("name", "parameter", "make"),
    [
        ("elu", "alpha", float),
        ("elu", "alpha", lambda n: jnp.full(3, n)),
        ("elu", "alpha", lambda n: np.ones(n)),
        ("softmax", "axis", lambda n: [0, n]),
        ("rrelu", "key", jax.random.key),
    ],
)
def test_parameters_compare_by_value(name, parameter, make):
    two, duplicate, three = (jact.get(name, **{parameter: make(n)}) for n in (2, 2, 3))
    assert len({two, duplicate, pickle.loads(pickle.dumps(two))}) == 1
    assert two != three


def test_array_parameter_is_copied():
    slopes = np.ones(5)
    function = jact.get("leaky_relu", negative_slope=slopes)
    slopes[:] = 0
    assert_array_equal(function(X), X)


def test_an_equal_static_argument_does_not_retrace():
    traced = []

    def apply_layer(activation, x):
        traced.append(activation)
        return activation(x)

    jitted = jax.jit(apply_layer, static_argnums=0)
    for slope in (0.5, 0.5, 0.25):
        assert jitted(jact.get("prelu", "torch", negative_slope=slope), -1.0) == -slope
    assert len(traced) == 2


def test_a_parameter_can_be_traced():
    gradient = jax.grad(lambda s: jax.jit(jact.get("leaky_relu", negative_slope=s))(-2.0))
    assert gradient(0.5) == -2


def test_get_result_is_accepted_by_gated():
    assert_allclose(jact.gated(jact.get("gelu", "torch"), X, 3.0), 3 * EXACT_GELU, rtol=2e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jact.get("gleu"), ValueError, "no activation 'gleu'.*nearest.*'gelu'"),
        (lambda: jact.get("gelu_new"), ValueError, "known to convention='huggingface'[.]"),
        (
            lambda: jact.get("prelu"),
            ValueError,
            "'huggingface' or 'torch' or 'timm' or 'keras' or 'onnx'",
        ),
        (lambda: jact.get("", "onnx"), ValueError, r"jact.names\('onnx'\) lists"),
        (lambda: jact.get(jact.relu), TypeError, "name must be a string, got function"),
        (lambda: jact.get("relu", "pytorch"), ValueError, "one of .*'torch'.* got 'pytorch'"),
        (lambda: jact.names(None), TypeError, "names: convention must be one of"),
        (lambda: jact.get("softmax", "torch", dim=1), TypeError, "'dim'.*takes axis, where"),
        (lambda: jact.get("HardSigmoid", "onnx", beta=0.6), TypeError, "takes slope, offset"),
        (lambda: jact.get("swiglu", value=1.0), TypeError, "'value'.*takes none"),
    ],
)
def test_invalid_lookup_raises_with_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "fault", FAULTS, ids=lambda fault: f"{get_function_name(fault.function)}-{fault.x}"
)
def test_jact_is_correct_at_framework_faults(fault):
    function = fault.function if fault.quantity == "value" else jax.grad(fault.function)
    assert_allclose(function(jnp.float32(fault.x)), fault.expected, rtol=5e-3)


def test_xielu_accepts_checkpoint_values_only_as_raw_parameters():
    x, xielu = np.float32([-2, 1]), jact.get("xielu", "huggingface")
    stored = {"raw_alpha_p": jnp.bfloat16([0.25]), "raw_alpha_n": -1}
    assert_allclose(xielu(x, **stored), [-0.0767, 1.3259], atol=1e-4)
    assert_array_equal(xielu(x), jact.xielu(x))
    for call in (partial(xielu, x), partial(jact.get, "xielu", "huggingface")):
        with pytest.raises(TypeError, match=r"beta \+ softplus\(alpha_n\)"):
            call(alpha_p=0.25, alpha_n=-1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("situ", jact.situ_glu),
        ("swigluoai", jact.clamped_swiglu),
        ("gegelu", jact.get("clamped_swiglu", limit=20.0)),
        ("geglu", jact.get("geglu", approximate=False)),
        ("swiglu", jact.swiglu),
        ("squared_relu", jact.relu2),
    ],
)
def test_model_config_names_resolve(name, expected):
    assert jact.get(name, "huggingface") == expected


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_qualified_names_resolve(convention):
    for name in jact.names(convention):
        path = CONVENTIONS[convention].format_path(name)
        assert jact.get(path, convention) == jact.get(name, convention)


@pytest.mark.parametrize("name", ["torch.nn.GELU", "nn.GELU()", "torch.nn.functional.gelu"])
def test_a_qualified_name_belongs_to_one_convention(name):
    assert jact.get(name, "torch") == jact.get("gelu", approximate=False)
    with pytest.raises(ValueError, match=r"known to convention='torch'\."):
        jact.get(name)


def test_framework_style_arguments_are_converted():
    assert jact.get("Softplus", "torch", threshold=20.0) is jact.softplus
    assert jact.get("GELU", "torch", approximate="tanh") is jact.gelu
    assert jact.get("Gelu", "onnx", approximate=b"none") == jact.get("Gelu", "onnx")
    assert jact.get("ReLU", "torch", inplace=True) is jact.relu
    softplus = jact.get("Softplus", "torch", beta=2.0, threshold=1.0)
    assert_allclose(softplus(X), np.where(X > 0.5, X, np.log1p(np.exp(2 * X)) / 2), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "convention", "argument", "jact_name"),
    [
        ("Hardtanh", "torch", "min_val", "low"),
        ("HardSigmoid", "onnx", "alpha", "slope"),
        ("Swish", "onnx", "alpha", "beta"),
        ("threshold", "keras", "default_value", "value"),
        ("situ", "huggingface", "activation_situ_linear_beta", "value_cap"),
    ],
)
def test_a_renamed_argument_raises_with_its_name_in_jact(name, convention, argument, jact_name):
    with pytest.raises(TypeError, match=f"value of {argument} as {jact_name}"):
        jact.get(name, convention, **{argument: 1.0})


@pytest.mark.parametrize(
    ("name", "convention", "expected"),
    [
        ("situ", "jax", "jact.situ_glu"),
        ("situu", "torch", "jact.situ_glu"),
        ("nn.GELU", "jax", r"jact.gelu\(approximate=False\)"),
        ("relu2", "torch", "jact.relu2"),
        ("snakebeta", "huggingface", r"jact.snake.*exp\(alpha\)"),
        ("JumpReLU", "jax", "jact.thresholded_relu"),
        ("gated-mish", "huggingface", r"jact.gated\(jact.get\('mish'"),
    ],
)
def test_unknown_name_error_suggests_only_the_equivalent_function(name, convention, expected):
    with pytest.raises(ValueError, match=expected) as error:
        jact.get(name, convention)
    assert "nearest names" not in str(error.value)
