"""Validation, seeds, memory limits, parallelism, cost meters and atomic writes."""
