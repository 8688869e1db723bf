"""Parameter expressions as a table of operations that compiled code evaluates for many rows.

Row k of the table is (operation, first operand, second operand), and its result is slot k.
"""

import ast
import math

import numpy as np
from qiskit.circuit import ParameterExpression, ParameterVector

from qklab.simulation.base import UnsupportedError
from qklab.simulation.program.lanes import LANES, allocate_buffer, load, splat, store
from qklab.utils.compilation import njit

_COLUMN, _CONSTANT, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _POWER, _WRAP = range(8)
_SIN, _COS, _TAN, _ASIN, _ACOS, _ATAN, _EXP, _LOG, _ABS, _SIGN, _CONJ = range(8, 19)
_FUNCTIONS = ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "abs", "sign", "conj")
_BINARY = {
    ast.Add: _ADD,
    ast.Sub: _SUBTRACT,
    ast.Mult: _MULTIPLY,
    ast.Div: _DIVIDE,
    ast.Pow: _POWER,
}
_compile = njit(cache=True, nogil=True, error_model="numpy")


class ExpressionTable:
    """Assigns a slot to each distinct expression of one `ParameterVector` and to its parts."""

    def __init__(self, parameters: ParameterVector) -> None:
        self._parameters = list(parameters)
        self.constants: dict[int, float] = {}
        self._slots: dict[tuple[int, float, int], int] = {}
        self._angles: dict[str, tuple[int, ParameterExpression]] = {}

    def add_angle(self, value: ParameterExpression | float) -> int:
        """Return the slot that will hold `value`, modulo 4π."""
        if not isinstance(value, ParameterExpression):
            slot = self._add_operation(_WRAP, self._add_operation(_CONSTANT, float(value)))
            if math.isfinite(value):
                self.constants[slot] = float(value)
            return slot
        text = str(value)
        if text not in self._angles:
            try:
                self._angles[text] = self._parse_node(ast.parse(text, mode="eval").body), value
            except (SyntaxError, RecursionError) as error:
                raise UnsupportedError(text) from error
        return self._add_operation(_WRAP, self._angles[text][0])

    def build_array(self) -> np.ndarray:
        """Return the operations, after checking the parsed text against Qiskit's arithmetic."""
        table = np.array(list(self._slots), dtype=float).reshape(-1, 3)
        test_row = np.random.default_rng(0).uniform(0.1, 0.9, (1, len(self._parameters)))
        values = evaluate_expressions(table, test_row)[0]
        binding = dict(zip(self._parameters, test_row[0].tolist(), strict=True))
        for text, (slot, expression) in self._angles.items():
            expected = expression.bind_all({p: binding[p] for p in expression.parameters})
            if abs(values[slot] - expected) > 1e-12 * (1 + abs(values[slot])):
                raise UnsupportedError(text)
        return table

    def _add_operation(self, operation: int, first: float, second: int = 0) -> int:
        return self._slots.setdefault((operation, first, second), len(self._slots))

    def _parse_node(self, node: ast.expr) -> int:
        add, parse = self._add_operation, self._parse_node
        match node:
            case ast.Subscript(slice=ast.Constant(value=int(column))):
                return add(_COLUMN, column)
            case ast.Constant(value=int(number) | float(number)):
                return add(_CONSTANT, float(number))
            case ast.BinOp(left, op, right) if type(op) in _BINARY:
                return add(_BINARY[type(op)], parse(left), parse(right))
            case ast.UnaryOp(ast.USub(), operand):
                return add(_MULTIPLY, add(_CONSTANT, -1), parse(operand))
            case ast.Call(ast.Name(name), [operand]) if name in _FUNCTIONS:
                return add(_SIN + _FUNCTIONS.index(name), parse(operand))
        raise UnsupportedError(ast.unparse(node))


@_compile
def _apply_function(operation: int, a: float, b: float) -> tuple[float, float]:
    """Return the result, and its derivative by `a`."""
    if operation == _DIVIDE:
        return a / b, 1 / b
    if operation == _POWER:
        return a**b, b * a ** (b - 1)
    if operation == _SIN:
        return math.sin(a), math.cos(a)
    if operation == _COS:
        return math.cos(a), -math.sin(a)
    if operation == _TAN:
        return math.tan(a), 1 + math.tan(a) ** 2
    if operation == _ASIN:
        return math.asin(a), 1 / math.sqrt(1 - a * a)
    if operation == _ACOS:
        return math.acos(a), -1 / math.sqrt(1 - a * a)
    if operation == _ATAN:
        return math.atan(a), 1 / (1 + a * a)
    if operation == _EXP:
        return math.exp(a), math.exp(a)
    if operation == _LOG:
        return math.log(a), 1 / a
    if operation == _ABS:
        return abs(a), np.sign(a)
    return (np.sign(a), 0.0) if operation == _SIGN else (a, 1.0)


@_compile
def evaluate_tile(table: np.ndarray, rows: np.ndarray, first_row: int, slots: np.ndarray) -> None:
    """Fill `slots` for the `LANES` rows from `first_row`; the last row pads a short tile."""
    for slot in range(len(table)):
        operation, a, b = int(table[slot, 0]), int(table[slot, 1]), int(table[slot, 2])
        if operation == _COLUMN:
            for lane in range(LANES):
                slots[slot, lane] = rows[min(first_row + lane, len(rows) - 1), a]
        elif operation == _CONSTANT:
            store(slots, slot, splat(table[slot, 1]))
        elif operation == _ADD:
            store(slots, slot, load(slots, a) + load(slots, b))
        elif operation == _SUBTRACT:
            store(slots, slot, load(slots, a) - load(slots, b))
        elif operation == _MULTIPLY:
            store(slots, slot, load(slots, a) * load(slots, b))
        elif operation == _WRAP:
            # Angles are summed later, where a large one would cost the others their precision.
            for lane in range(LANES):
                angle = slots[a, lane]
                if abs(angle) > 100:
                    angle = 2 * math.atan2(math.sin(angle / 2), math.cos(angle / 2))
                slots[slot, lane] = angle
        else:
            for lane in range(LANES):
                slots[slot, lane] = _apply_function(operation, slots[a, lane], slots[b, lane])[0]


@_compile
def backpropagate_tile(
    table: np.ndarray, slots: np.ndarray, gradients: np.ndarray, first_row: int, out: np.ndarray
) -> None:
    """Add the gradient by the parameters to `out`, from the `gradients` by slot (overwritten)."""
    for slot in range(len(table) - 1, -1, -1):
        operation, a, b = int(table[slot, 0]), int(table[slot, 1]), int(table[slot, 2])
        gradient = load(gradients, slot)
        if operation == _COLUMN:
            for lane in range(min(LANES, len(out) - first_row)):
                out[first_row + lane, a] += gradients[slot, lane]
        elif operation == _MULTIPLY:
            store(gradients, a, load(gradients, a) + gradient * load(slots, b))
            store(gradients, b, load(gradients, b) + gradient * load(slots, a))
        elif operation in (_WRAP, _ADD, _SUBTRACT):
            store(gradients, a, load(gradients, a) + gradient)
            if operation != _WRAP:
                sign = splat(1 if operation == _ADD else -1)
                store(gradients, b, load(gradients, b) + gradient * sign)
        elif operation != _CONSTANT:
            for lane in range(LANES):
                x, y, factor = slots[a, lane], slots[b, lane], gradients[slot, lane]
                result, derivative = _apply_function(operation, x, y)
                gradients[a, lane] += factor * derivative
                if operation == _DIVIDE:
                    gradients[b, lane] -= factor * result / y
                elif operation == _POWER and result != 0:
                    gradients[b, lane] += factor * result * math.log(x)


@_compile
def evaluate_expressions(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return every slot's value, of shape (row, slot). An undefined angle is NaN."""
    values, slots = np.empty((len(rows), len(table))), allocate_buffer(len(table))
    for first_row in range(0, len(rows), LANES):
        evaluate_tile(table, rows, first_row, slots)
        for row in range(first_row, min(first_row + LANES, len(rows))):
            for slot in range(len(table)):
                values[row, slot] = slots[slot, row - first_row]
    return values


@_compile
def backpropagate_expressions(
    table: np.ndarray, rows: np.ndarray, slot_gradients: np.ndarray
) -> np.ndarray:
    """Return the gradient of shape (row, parameter), from that of shape (row, slot)."""
    out = np.zeros(rows.shape)
    slots, gradients = allocate_buffer(len(table)), allocate_buffer(len(table))
    for first_row in range(0, len(rows), LANES):
        evaluate_tile(table, rows, first_row, slots)
        for lane in range(LANES):
            for slot in range(len(table)):
                gradients[slot, lane] = slot_gradients[min(first_row + lane, len(rows) - 1), slot]
        backpropagate_tile(table, slots, gradients, first_row, out)
    return out
