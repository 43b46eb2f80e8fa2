"""Turns a scalar function into a list of StableHLO operations, which the explorer interprets."""

import json
import re
from collections.abc import Callable

import jax
import numpy as np


def lower_to_instructions(function: Callable, input_count: int) -> dict:
    """Returns the instructions of a function of float64 scalars, and the indices of its outputs.

    An instruction is an opcode followed by operands, each the index of an earlier instruction.
    The operand of `input` is an argument index, and that of `constant` is a literal.
    """
    with jax.enable_x64(True):
        traced = jax.jit(function, keep_unused=True).trace(*[np.float64(1)] * input_count)
        # jact's CPU kernels work on a float's bits, and its GPU kernels are plain arithmetic.
        module = traced.lower(lowering_platforms=("cuda",)).compiler_ir()
    bodies = {definition.name.value: definition.entry_block for definition in module.body}
    instructions: dict[tuple, int] = {}

    def add_instruction(*instruction) -> int:
        return instructions.setdefault(instruction, len(instructions))

    def inline_function(name: str, arguments: list[int]) -> list[int]:
        values = dict(zip(bodies[name].arguments, arguments, strict=True))
        *operations, return_operation = bodies[name].operations
        for operation in operations:
            operands = [values[operand] for operand in operation.operands]
            if operation.operation.name == "stablehlo.reduce_precision":
                operands.append(add_instruction("constant", str(operation.mantissa_bits.value)))
            if operation.operation.name == "func.call":
                results = inline_function(operation.callee.value, operands)
            else:
                results = [add_instruction(*_get_opcode(operation), *operands)]
            values.update(zip(operation.results, results, strict=True))
        return [values[operand] for operand in return_operation.operands]

    outputs = inline_function(
        "main", [add_instruction("input", position) for position in range(input_count)]
    )
    return {"instructions": list(instructions), "outputs": outputs}


def _get_opcode(operation) -> tuple[str, ...]:
    name = operation.operation.name.removeprefix("stablehlo.")
    if name == "constant":
        # As text, since JSON has no inf or NaN.
        return name, json.dumps(float(operation.value.get_splat_value().value))
    if name == "compare":
        return (re.search(r"\b(EQ|NE|[LG][TE])\b", str(operation.comparison_direction))[0],)
    if name == "convert":
        return (f"to_{operation.result.type.element_type}",)
    return (name,)
