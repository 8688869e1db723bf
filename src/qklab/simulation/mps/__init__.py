"""Matrix product states, for circuits that are too wide for a statevector."""
