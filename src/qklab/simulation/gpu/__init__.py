"""The fused program as batched array operations, on CuPy or NumPy."""
