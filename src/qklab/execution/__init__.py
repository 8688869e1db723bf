"""The `Executor` interface, which answers requests on a simulator, on a device or as a cost."""
