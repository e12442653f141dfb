"""Finds the arithmetic of the exact sums in optimised HLO, across the borders of its kernels."""

import re

from benchmarks.accelerator.h100 import computations

_SAME_VALUES = {"bitcast", "reshape", "copy", "opt-barrier", "broadcast"}


class Graph:
    """A program's arithmetic. Equal expressions are one node, however often fusion has copied them."""

    def __init__(self, text):
        self._program, self._numbers = computations(text), {}
        self._inline("ENTRY", None)
        self._nodes = list(self._numbers)

    def roundings(self):
        return len(self._all("round-nearest-even"))

    def roundings_to_a_grid(self):
        """How many times it takes `value - rint(value / grid) * grid`."""
        return sum(
            self._operands(quotient, "divide") == (value, grid)
            for value, coarse in self._all("subtract")
            for rounded, grid in self._in_either_order(coarse, "multiply")
            for quotient in self._operands(rounded, "round-nearest-even")
        )

    def two_sums(self):
        """How many times it takes `(a - (total - part)) + (b - part)`, with `part = total - a`."""
        found = set()
        for pair in self._all("add"):
            for left, right in (pair, pair[::-1]):
                match self._operands(left, "subtract"), self._operands(right, "subtract"):
                    case (a, a_part), (b, b_part):
                        total = self._operands(b_part, "subtract")[:1]
                        if (
                            self._operands(b_part, "subtract") == (*total, a)
                            and self._operands(a_part, "subtract") == (*total, b_part)
                            and (a, b) in self._in_either_order(*total, "add")
                        ):
                            found.add(total)
        return len(found)

    def _inline(self, computation, arguments):
        values = {}
        for instruction in self._program[computation]:
            operands = tuple(values[name] for name in instruction.operands)
            if instruction.opcode == "parameter" and arguments is not None:
                value = arguments[int(instruction.arguments)]
            elif instruction.opcode == "fusion":
                value = self._inline(instruction.calls[0], operands)
            elif instruction.opcode in _SAME_VALUES:
                value = operands[0]
            elif instruction.opcode == "tuple":
                value = operands
            elif instruction.opcode == "get-tuple-element" and isinstance(operands[0], tuple):
                value = operands[0][int(re.search(r"index=(\d+)", instruction.attributes)[1])]
            else:
                details = (
                    instruction.attributes.split(", metadata")[0],
                    instruction.arguments if not operands else "",
                )
                value = self._numbers.setdefault((instruction.opcode, operands, details), len(self._numbers))
            values[instruction.name] = value
        return value

    def _all(self, opcode):
        return [operands for own, operands, _ in self._nodes if own == opcode]

    def _operands(self, node, opcode):
        own, operands, _ = self._nodes[node]
        return operands if own == opcode else ()

    def _in_either_order(self, node, opcode):
        operands = self._operands(node, opcode)
        return {operands, operands[::-1]} if operands else set()
