"""One-class SVMs on quantum kernels, and their ensembles."""
