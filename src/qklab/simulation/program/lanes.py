"""A Numba type that holds one number for each of eight rows and compiles to SIMD instructions.

Every gate does the same arithmetic on each row, so rows vectorise whichever qubits it touches.
LLVM splits the vectors to suit the processor. A buffer is a C-ordered array of shape (n, LANES).
"""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from qklab.utils.compilation import njit

# Untyped, because a caller does not pass an intrinsic's first parameter.
intrinsic: Callable[[Callable], Any] = extending.intrinsic

compile_cached = njit(cache=True, nogil=True, error_model="numpy")
compile_inline = njit(cache=True, forceinline=True)

LANE_BITS = 3
LANES = 1 << LANE_BITS
_VECTOR, _COMPLEX = (ir.VectorType(ir.DoubleType(), size) for size in (LANES, 2))


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def load(_: Any, buffer: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, arguments), align=8)

    return _lanes(buffer, types.intp), generate_code


@intrinsic
def store(_: Any, buffer: Any, index: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_address(context, builder, signature, arguments), align=8)

    return types.void(buffer, types.intp, _lanes), generate_code


@intrinsic
def splat(_: Any, number: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.Constant(_VECTOR, ir.Undefined)
        for lane in range(LANES):
            vector = builder.insert_element(vector, arguments[0], ir.IntType(32)(lane))
        return vector

    return _lanes(types.float64), generate_code


@intrinsic
def count_trailing_zeros(_: Any, number: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.intp(types.intp), generate_code


def _list_entries(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return for each lane the address of array[starts[lane] + offset], as two doubles."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    base = builder.gep(builder.bitcast(data, _COMPLEX.as_pointer()), [arguments[2]])
    return [builder.gep(base, [start]) for start in cgutils.unpack_tuple(builder, arguments[1])]


def _shuffle(builder: Any, pair: Sequence[Any], indices: Sequence[int]) -> Any:
    mask = ir.VectorType(ir.IntType(32), len(indices))(list(indices))
    return builder.shuffle_vector(*pair, mask)


@intrinsic
def gather(_: Any, array: Any, starts: Any, offset: Any) -> Any:
    """Return the real and the imaginary parts of array[starts[lane] + offset]."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _list_entries(context, builder, signature, arguments)
        parts = [builder.load(address, align=8) for address in addresses]
        for width in (4, 8):
            parts = [_shuffle(builder, pair, range(width)) for pair in batched(parts, 2)]
        halves = [_shuffle(builder, parts, range(part, 2 * LANES, 2)) for part in range(2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_lanes, 2)(array, starts, types.intp), generate_code


@intrinsic
def scatter(_: Any, array: Any, starts: Any, offset: Any, real: Any, imaginary: Any) -> Any:
    """The inverse of `gather`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for lane, address in enumerate(_list_entries(context, builder, signature, arguments)):
            builder.store(_shuffle(builder, arguments[3:], (lane, LANES + lane)), address, align=8)

    return types.void(array, starts, types.intp, _lanes, _lanes), generate_code


def _define_unary(name: str) -> Any:
    @intrinsic
    def function(_: Any, value: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = ir.FunctionType(_VECTOR, [_VECTOR])
            llvm = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
            return builder.call(llvm, arguments)

        return _lanes(_lanes), generate_code

    return function


def _define_operator(python_operator: Callable, instruction: str) -> None:
    @intrinsic
    def function(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            # "contract" lets a multiplication and an addition fuse.
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _lanes(_lanes, _lanes), generate_code

    @overload(python_operator, strict=False)
    def _(left: Any, right: Any) -> Any:
        if left == right == _lanes:
            return lambda left, right: function(left, right)
        return None


_round, _absolute = _define_unary("rint"), _define_unary("fabs")
_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

# π/2 as 33 leading bits, whose multiples are exact, and the remainder.
_HALF_PI_HIGH = 1.5707963267341256
_HALF_PI_LOW = 6.077100506506192e-11
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))


@compile_inline
def load_complex(buffer: np.ndarray, i: int) -> tuple[Any, Any]:
    return load(buffer, i), load(buffer, i + 1)


@compile_inline
def store_complex(buffer: np.ndarray, i: int, value: Any) -> None:
    store(buffer, i, value[0])
    store(buffer, i + 1, value[1])


@compile_inline
def multiply_complex(a: Any, b: Any) -> tuple[Any, Any]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@compile_inline
def add_product(total: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return total[0] + a[0] * b[0] - a[1] * b[1], total[1] + a[0] * b[1] + a[1] * b[0]


@compile_inline
def compute_cos_sin(angle: Any) -> tuple[Any, Any]:
    """Return the cosine and sine to rounding error, for angles up to 1e6."""
    quarters = _round(angle * splat(2 / math.pi))
    remainder = angle - quarters * splat(_HALF_PI_HIGH) - quarters * splat(_HALF_PI_LOW)
    square = remainder * remainder
    cosine, sine = splat(_COSINE[0]), splat(_SINE[0])
    for k in range(1, 9):
        cosine = cosine * square + splat(_COSINE[k])
    for k in range(1, 8):
        sine = sine * square + splat(_SINE[k])
    sine = sine * remainder
    quadrant = quarters - splat(4) * _round(quarters * splat(0.25))
    quadrant_cosine, quadrant_sine = (
        splat(1) - _absolute(quadrant),
        quadrant * (splat(2) - _absolute(quadrant)),
    )
    return (
        cosine * quadrant_cosine - sine * quadrant_sine,
        sine * quadrant_cosine + cosine * quadrant_sine,
    )


@compile_cached
def allocate_buffer(length: int) -> np.ndarray:
    """Return an uninitialised buffer of shape (length, LANES), aligned to a cache line."""
    memory = np.empty((length + 1) * LANES)
    start = (-np.intp(memory.ctypes.data) // 8) % LANES
    return memory[start : start + length * LANES].reshape(length, LANES)
