"""Conversion of a label column to anomaly flags."""

import numpy as np
import pandas as pd

from qklab.data.text import normalize_label, split_words

_ANOMALOUS = {
    "abnormal", "anomalous", "anomaly", "attack", "bad", "defect", "defective", "error", "fail",
    "failed", "failure", "fault", "faulty", "fraud", "fraudulent", "intrusion", "malicious",
    "malignant", "outlier", "spam", "suspicious",
}  # fmt: skip
_NORMAL = {
    "benign", "clean", "genuine", "good", "ham", "healthy", "inlier", "legit", "legitimate",
    "nominal", "normal", "ok", "okay", "pass", "passed", "regular", "safe", "success", "valid",
}  # fmt: skip
_YES, _NO = {"1", "yes", "y", "true", "t"}, {"0", "no", "n", "false", "f"}
_NEGATIONS = {"no", "non", "not", "free"}


def compute_anomaly_flags(name: str, labels: pd.Series, anomaly: object = None) -> np.ndarray:
    """Return 1 where the normalized label equals `anomaly`, which is inferred if it is None."""
    fractions = labels.value_counts(normalize=True)
    keys = _infer_anomaly_labels(name, fractions) if anomaly is None else {normalize_label(anomaly)}
    # YAML reads `yes` as true, so all boolean spellings are equivalent.
    keys = _YES if keys and keys <= _YES else _NO if keys and keys <= _NO else keys
    if keys is None or (anomaly is not None and keys.isdisjoint(fractions.index)):
        examples = ", ".join(
            f"{key!r} (first in row {(labels == key).idxmax()})" for key in fractions.index[:5]
        )
        problem = "has no unambiguous anomaly label" if keys is None else f"has no {anomaly!r}"
        raise ValueError(
            f"column {name!r} {problem}: it contains {examples}"
            f"{' and more' * (len(fractions) > 5)}. Specify the anomaly label with --anomaly "
            "(`anomaly` in params.yaml)."
        )
    return labels.isin(keys).to_numpy(int)


def _infer_anomaly_labels(name: str, fractions: pd.Series) -> set[str] | None:
    """Return the labels that denote an anomaly, or None if they are ambiguous."""
    labels = set(fractions.index)
    if labels <= _ANOMALOUS | _NORMAL:
        return labels & _ANOMALOUS
    words = set(split_words(name))
    has_anomalous_name, has_normal_name = bool(words & _ANOMALOUS), bool(words & _NORMAL)
    if words & _NEGATIONS or (has_anomalous_name and has_normal_name):
        return None
    candidates = _NO if has_normal_name else _YES
    is_minority = fractions[fractions.index.isin(candidates)].sum() < 0.5
    if labels <= _YES | _NO:
        return candidates if is_minority or has_anomalous_name or has_normal_name else None
    # scikit-learn writes -1 for an outlier, and other tools write +1.
    return {"1"} if labels == {"1", "-1"} and has_anomalous_name and is_minority else None
