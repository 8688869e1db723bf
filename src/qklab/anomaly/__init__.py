"""One-class SVMs on quantum kernels, their ensembles and the recommended detector."""
