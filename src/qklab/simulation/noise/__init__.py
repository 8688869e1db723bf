"""Density-matrix simulation of an Aer noise model."""
