"""The kernel store, its keys and the job ledger."""
