"""The `Provider` interface and its implementations."""
