"""The batched statevector simulator."""
