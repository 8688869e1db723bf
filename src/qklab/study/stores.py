"""Where a study keeps device counts, the job ledger and costly simulated values.

Counts and the ledger cannot be recomputed, so they are in `data/counts`, which no stage declares
and nothing deletes.
"""

from typing import Any

from qklab.devices.backends import is_remote
from qklab.devices.device import Device
from qklab.study.config.method import Method
from qklab.study.counts_directory import open_counts_directory
from qklab.study.digests import SOURCE_DIGEST
from qklab.utils.context import get_context

_LEDGER_NAME = "device"


def uses_ledger(shot_budget: int | None, backend: str) -> bool:
    """Return whether the backend's jobs go through the study's one ledger."""
    return shot_budget is not None or is_remote(backend)


def get_store_arguments(method: Method, name: str) -> dict[str, Any]:
    """Return the `backend` and `store` of the method's kernel on the split `name`.

    A method that is not from `params.yaml` has no store, and a cluster's worker may have no disk.
    """
    root, budget = method.context.get("root"), method.context.get("shot_budget")
    if root is None or get_context().is_cluster_task:
        return {"backend": method.backend}
    if method.backend is None:
        return {"store": root / "data/checkpoints/kernels" / SOURCE_DIGEST / name}
    name = _LEDGER_NAME if uses_ledger(budget, method.backend) else name
    return {"backend": Device(method.backend, budget, open_counts_directory(root) / name)}
