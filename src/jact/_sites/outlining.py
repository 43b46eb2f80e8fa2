"""Outlining every activation of a traced function, in the form that site names refer to."""

from collections.abc import Sequence

from .._jaxpr.calls import outline_matches
from .._jaxpr.ir import JaxprView
from .._jaxpr.matchers.composites import match_formula, match_gated_unit
from .._jaxpr.matchers.libraries import match_library_call
from .._jaxpr.tracing import TracedFunction
from .graph import Graph, Input


def infer_parameters(traced: TracedFunction) -> list[bool]:
    """Marks the named arrays in the first of several arguments as the model's parameters."""
    first = traced.in_first_argument
    return [
        a and bool(path) and not all(first) for a, path in zip(first, traced.paths, strict=True)
    ]


def describe_inputs(traced: TracedFunction, is_parameter: Sequence[bool]) -> list[Input]:
    """Returns an `Input` for each operand of `traced.main`: its constants, then its arrays."""
    constants = [Input(None)] * len(traced.main.constants)
    return [*constants, *map(Input, traced.paths, is_parameter)]


def outline_activations(jaxpr: JaxprView, inputs: Sequence[Input]) -> JaxprView:
    """Returns `jaxpr` with one `ActivationCall` for each activation and each gated unit."""
    jaxpr = outline_matches(outline_matches(jaxpr, match_library_call), match_formula)
    # A layer's output times raw data, such as a target or a mask, is not a gated unit.
    products = (node for node in Graph(jaxpr, inputs).nodes if node.primitive_name == "mul")
    mixed = {
        node.equation for node in products if bool(node.ins[0].depth) != bool(node.ins[1].depth)
    }
    return outline_matches(
        jaxpr,
        lambda equation, index: None if equation in mixed else match_gated_unit(equation, index),
    )
