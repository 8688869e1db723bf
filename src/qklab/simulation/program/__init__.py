"""Translation of a circuit into fused steps."""
