"""Training of a kernel's weights and per-column scales."""
