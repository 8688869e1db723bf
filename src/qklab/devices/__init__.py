"""Qiskit backends: transpilation, job submission and the shot budget."""
