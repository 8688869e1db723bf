"""Qiskit circuits only; `qklab.execution` runs them."""
