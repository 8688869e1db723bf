from qklab.execution.migrations import check_stored_counts

__all__ = ["check_stored_counts"]
