"""The CUDA kernels, which `cupyx.jit` translates from Python. Importing this module needs CuPy."""

import warnings

import cupy
from cupyx import jit

_TILE_SIZE = 2**11  # `passes.TILE_BITS`; 32 KiB of shared memory
THREAD_COUNT = 128

warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental", FutureWarning)


@jit.rawkernel(device=True)
def _swizzle(index):  # type: ignore[no-untyped-def]
    """Permute a tile, linearly over GF(2), so that gates on its low bits avoid bank conflicts."""
    return index ^ (index >> 3 & 1) * 7 ^ (index >> 4 & 1) * 5


@jit.rawkernel()
def run_tiles(  # type: ignore[no-untyped-def]
    source, target, matrices, angles, steps, offsets, origins, n_qubits, matrix_count, initial_count
):
    """Do `Pass.run` on flat arrays, with one block for each row and tile."""
    tile = jit.shared_memory(cupy.complex128, _TILE_SIZE)
    thread = cupy.int32(jit.threadIdx.x)
    size, tile_count = cupy.int32(offsets.size >> 1), cupy.int32(origins.size >> 1)
    row = cupy.int64(cupy.int32(jit.blockIdx.x) // tile_count)
    tile_index, start = cupy.int32(jit.blockIdx.x) & (tile_count - 1), row << n_qubits
    origin, source_origin = origins[tile_index], origins[tile_count + tile_index]
    first_entry = 16 * matrix_count * row
    if initial_count == 0:
        for k in jit.range(0, _TILE_SIZE, THREAD_COUNT, unroll=True):  # so that the loads overlap
            i = (k + thread) & (size - 1)
            tile[_swizzle(i)] = source[start + (source_origin ^ offsets[size + i])]
    else:
        for i in range(thread, size, THREAD_COUNT):
            index, value = source_origin ^ offsets[size + i], cupy.complex128(1)
            for k in range(initial_count):
                value = value * matrices[first_entry + 16 * k + 4 * (index >> 2 * k & 3)]
            tile[_swizzle(i)] = value
    for step in range(0, steps.size, 3):
        jit.syncthreads()
        if steps[step] < 0:
            for i in range(thread, size, THREAD_COUNT):
                angle = angles[start + (origin ^ offsets[i])]
                tile[_swizzle(i)] *= cupy.cos(angle) + cupy.complex128(1j) * cupy.sin(angle)
            continue
        m, first, second = first_entry + 16 * steps[step], steps[step + 1], steps[step + 2]
        u00, u01, u02, u03 = matrices[m], matrices[m + 1], matrices[m + 2], matrices[m + 3]
        u10, u11, u12, u13 = matrices[m + 4], matrices[m + 5], matrices[m + 6], matrices[m + 7]
        u20, u21, u22, u23 = matrices[m + 8], matrices[m + 9], matrices[m + 10], matrices[m + 11]
        u30, u31, u32, u33 = matrices[m + 12], matrices[m + 13], matrices[m + 14], matrices[m + 15]
        low, high, p, q = min(first, second), max(first, second), _swizzle(first), _swizzle(second)
        for i in range(thread, size >> 2, THREAD_COUNT):
            j = i + (i & -low)  # inserts a zero at the bit `low`
            j = _swizzle(j + (j & -high))
            a, b, c, d = tile[j], tile[j ^ p], tile[j ^ q], tile[j ^ p ^ q]
            tile[j] = u00 * a + u01 * b + u02 * c + u03 * d
            tile[j ^ p] = u10 * a + u11 * b + u12 * c + u13 * d
            tile[j ^ q] = u20 * a + u21 * b + u22 * c + u23 * d
            tile[j ^ p ^ q] = u30 * a + u31 * b + u32 * c + u33 * d
    jit.syncthreads()
    for i in range(thread, size, THREAD_COUNT):
        target[start + (origin ^ offsets[i])] = tile[_swizzle(i)]


@jit.rawkernel()
def sum_outer_products(  # type: ignore[no-untyped-def]
    kets, bras, sums, n_qubits, part_bits, first, second
):
    """Write `operations.reduce_to_pair` as partial sums, flat of shape (row, part, 4, 4)."""
    thread = cupy.int64(jit.blockIdx.x) * THREAD_COUNT + jit.threadIdx.x
    if thread < sums.size:
        start, part = thread >> 4 + part_bits << n_qubits, thread >> 4 & (1 << part_bits) - 1
        ket = start + (thread >> 2 & 1) * first + (thread >> 3 & 1) * second
        bra = start + (thread & 1) * first + (thread >> 1 & 1) * second
        low, high, total = min(first, second), max(first, second), cupy.complex128(0)
        for i in range(part, 1 << n_qubits - 2, 1 << part_bits):
            j = i + (i & -low)
            j += j & -high
            total += kets[ket + j] * cupy.conj(bras[bra + j])
        sums[thread] = total
