"""The lossless encoding of a block of simulated values."""

import math

import numpy as np

from qklab.storage.store import Arrays


def encode_values(values: np.ndarray, is_symmetric: bool = False) -> Arrays:
    """Return the arrays that `decode_values` turns back into `values`.

    A symmetric matrix keeps its lower triangle. Counts are split into byte planes, whose high
    bytes are nearly all zero, and compressed with Zstandard.
    """
    shape = np.array(values.shape)
    flat = values[np.tri(len(values), dtype=bool)] if is_symmetric else values.ravel()
    if flat.min() >= 0 and (maximum := flat.max()) < 2**32:
        counts = flat.astype(np.min_scalar_type(int(maximum)))
        if np.array_equal(counts, flat):
            import pyarrow

            codec, arrays = pyarrow.Codec("zstd", compression_level=1), {"shape": shape}
            for index in range(counts.itemsize):
                plane = codec.compress((counts >> 8 * index).astype(np.uint8))
                arrays[f"plane{index}"] = np.frombuffer(plane, np.uint8)
            return arrays | {"size": np.array(flat.size)}
    return {"shape": shape, "values": flat}


def decode_values(arrays: Arrays) -> np.ndarray:
    """Return the values of a block. One of format 1 has no `shape`, and holds them as they are."""
    if "shape" not in arrays:
        return arrays["values"]
    flat = arrays["values"] if "values" in arrays else _decompress_counts(arrays)
    shape = arrays["shape"].tolist()
    if flat.size == math.prod(shape):
        return flat.reshape(shape)
    values, triangle = np.empty(shape, flat.dtype), np.tri(shape[0], dtype=bool)
    values[triangle] = values.T[triangle] = flat
    return values


def _decompress_counts(arrays: Arrays) -> np.ndarray:
    import pyarrow

    size, plane_count = int(arrays["size"]), sum(name.startswith("plane") for name in arrays)
    counts = np.zeros(size, f"u{plane_count}")
    for index in reversed(range(plane_count)):
        counts <<= 8
        counts |= np.frombuffer(pyarrow.decompress(arrays[f"plane{index}"], size, "zstd"), np.uint8)
    return counts
