"""Quantum kernels, their error mitigation and their diagnostics."""
