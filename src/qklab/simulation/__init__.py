"""The `Simulator` interface and its implementations."""
