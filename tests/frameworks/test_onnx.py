"""Each ONNX operator against ONNX's own test cases and attribute defaults."""

import importlib

import jax
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx.backend.test.case import node

import jact

RENAMED = {
    "HardSigmoid": {"alpha": "slope", "beta": "offset"},
    "LeakyRelu": {"alpha": "negative_slope"},
    "Selu": {"gamma": "scale"},
    "Shrink": {"lambd": "threshold"},
    "SwiGLU": {"alpha": "beta"},
    "Swish": {"alpha": "beta"},
    "ThresholdedRelu": {"alpha": "theta"},
}
OPERATORS = jact.names("onnx")


def _collect_cases():
    # Importing an operator's module records its cases. `collect_testcases` imports all 200.
    for operator in OPERATORS:
        importlib.import_module(f"{node.__name__}.{operator.lower()}")
    # An expanded case repeats the same data with the operator decomposed into simpler ones.
    return [case for case in node._NodeTestCases if "_expanded" not in case.name]


CASES = _collect_cases()


def convert_attributes(operator, attributes):
    """Returns ONNX `attributes` as keyword arguments with jact's parameter names."""
    values = {a.name: onnx.helper.get_attribute_value(a) for a in attributes}
    if "approximate" in values:
        values["approximate"] = values["approximate"] == b"tanh"
    return {RENAMED.get(operator, {}).get(name, name): value for name, value in values.items()}


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_operator_matches_onnx_test_case(case):
    (call,) = case.model.graph.node
    function = jact.get(call.op_type, "onnx", **convert_attributes(call.op_type, call.attribute))
    ((inputs, (expected,)),) = case.data_sets
    with jax.enable_x64():
        result = np.asarray(function(*inputs))
    assert result.dtype == expected.dtype
    # The expected values of the 16-bit cases have rounding errors of their own.
    rtol = max(case.rtol, float(jax.numpy.finfo(expected.dtype).eps))
    assert_allclose(result.astype(float), expected.astype(float), rtol=rtol, atol=case.atol)


@pytest.mark.parametrize("operator", OPERATORS)
def test_attribute_defaults_match_onnx_schema(operator):
    schema = onnx.defs.get_schema(operator)
    defaults = convert_attributes(operator, [a.default_value for a in schema.attributes.values()])
    inputs = [np.arange(-8, 8, 0.25, np.float32).reshape(8, 8)] * len(schema.inputs)
    implicit, explicit = jact.get(operator, "onnx"), jact.get(operator, "onnx", **defaults)
    assert_allclose(implicit(*inputs), explicit(*inputs), rtol=1e-6, atol=1e-7)
