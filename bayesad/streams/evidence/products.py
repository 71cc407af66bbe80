"""A row times a small matrix, with its sums kept in vector registers.

BLAS would round a row differently in batches of different sizes, and a plain loop this short is not vectorised.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesad.compiling import compiled

# This many partial sums keep the processor busy while each waits for its last product.
PARTIAL_SUMS = 4
CACHE_LINE = 64


@compiled
def aligned(matrix: np.ndarray) -> np.ndarray:
    """Return a float32 copy that starts on a cache line, so that no vector of it straddles two."""
    buffer = np.empty(matrix.size + CACHE_LINE // 4, np.float32)
    start = (CACHE_LINE - buffer.ctypes.data % CACHE_LINE) // 4
    copy = buffer[int(start) : int(start) + matrix.size]
    entries = matrix.ravel()
    for k in range(len(copy)):
        copy[k] = entries[k]
    return copy.reshape(matrix.shape)


def _splat(builder: Any, value: Any, vector: Any) -> Any:
    """Broadcast a scalar to every element of a vector."""
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(cgutils.int32_t, vector.count), None))


def _multiply(_: Any, row: Any, matrix: Any, out: Any, width: Any) -> Any:
    """Write row @ matrix to `out`.

    All are contiguous float32. The matrix has a constant `width`, and its number of rows is a multiple of
    `PARTIAL_SUMS`. Further entries of `row` are not read.
    """
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = ir.VectorType(ir.FloatType(), width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[:3], arguments, strict=False)
        values, weights, result = (context.make_array(kind)(context, builder, array) for kind, array in arrays)
        rows = builder.bitcast(weights.data, vector.as_pointer())
        sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(PARTIAL_SUMS)]
        bounds = cgutils.intp_t(0), builder.extract_value(weights.shape, 0), cgutils.intp_t(PARTIAL_SUMS)
        with cgutils.for_range_slice(builder, *bounds) as (first, _):
            for offset, total in enumerate(sums):
                index = builder.add(first, cgutils.intp_t(offset))
                value = _splat(builder, builder.load(builder.gep(values.data, [index])), vector)
                product = builder.fmul(value, builder.load(builder.gep(rows, [index]), align=4), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        whole = builder.load(sums[0])
        for total in sums[1:]:
            whole = builder.fadd(whole, builder.load(total))
        builder.store(whole, builder.bitcast(result.data, vector.as_pointer()), align=4)

    return types.void(row, matrix, out, width), generate


multiply: Any = intrinsic(prefer_literal=True)(_multiply)
