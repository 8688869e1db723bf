"""The `sample_domain` and `y` arguments of the domain adaptation estimators."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets

MASKED_LABEL = -1


def get_source_mask(sample_domain: ArrayLike, row_count: int) -> np.ndarray:
    """Return whether each row belongs to the source domain."""
    domain = np.asarray(sample_domain)
    if domain.shape != (row_count,) or domain.dtype.kind not in "iuf":
        raise ValueError(
            f"sample_domain must hold one number for each of the {row_count} rows, but has shape "
            f"{domain.shape} and dtype {domain.dtype}."
        )
    is_source = domain > 0
    source_count, target_count = np.count_nonzero(is_source), np.count_nonzero(domain < 0)
    if not (source_count and target_count and source_count + target_count == row_count):
        raise ValueError(
            "sample_domain must be positive on source rows and negative on target rows, "
            f"with some of each and no zeros, but of {row_count} values {source_count} are "
            f"positive and {target_count} negative."
        )
    return is_source


def encode_source_labels(
    y: Any, sample_domain: ArrayLike | None, row_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the source mask, the source's classes, and each source row's class index.

    Without `sample_domain`, the rows labeled −1 are the target, as in skada.
    """
    if y is None or np.shape(y) != (row_count,):
        raise ValueError(f"y must hold one label for each of {row_count} rows, not {np.shape(y)}.")
    labels = np.asarray(y, None if hasattr(y, "dtype") else object)
    if sample_domain is None:
        sample_domain = np.where(labels == MASKED_LABEL, -1, 1)
        if sample_domain.min() > 0:
            raise ValueError("Pass sample_domain, or the label -1 in y on each target row.")
    is_source = get_source_mask(sample_domain, row_count)
    labels = labels[is_source]
    if labels.dtype == object:  # The target's placeholders may have another type.
        labels = np.array(labels.tolist())
    check_classification_targets(labels)
    return is_source, *np.unique(labels, return_inverse=True)
