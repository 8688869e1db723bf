"""Model selection that computes each kernel entry once."""
