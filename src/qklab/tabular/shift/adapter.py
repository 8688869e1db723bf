"""A classifier for a shifted table that selects its own domain adaptation method."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from qklab.adaptation.domains import encode_source_labels
from qklab.adaptation.tca import TCA
from qklab.execution.estimators import fit_atomically
from qklab.tabular.shift.gap import GapMeter
from qklab.tabular.shift.selection import (
    Selection,
    Selector,
    fit_classifier,
    is_significantly_positive,
)
from qklab.utils.extremes import replace_extremes
from qklab.utils.hashing import compute_row_ids
from qklab.utils.validation import check_choice, check_rows

_METHOD_NAMES = {
    "none": "no change",
    "columns": "a per-column correction",
    "rotation": "a rotation",
    "coral": "CORAL",
    "tca": "TCA",
}
# Sample sizes, which keep the fit's cost constant and the prediction's linear in the rows.
_CLASSIFIER_ROWS, _TCA_ROWS = 20_000, 2000
_SELECTION_SOURCE_ROWS, _SELECTION_TARGET_ROWS = 1000, 500
_BATCH_ROWS = 2**14
_MAX_LOSS = 0.1  # of accuracy, under any class mix that explains the target
_TCA_COMPONENTS, _TCA_LANDMARKS = 30, 500
_MAX_DEVIATIONS = 3.0  # TCA's inputs are clipped, so that no rare value dominates a distance.


class DomainAdapter(ClassifierMixin, BaseEstimator):
    """Label a target domain's rows from a labeled source domain that differs from it.

    `fit` corrects the target by the least change that explains its difference from the source,
    and five nearest neighbors among the standardized source rows give the labels. The difference
    is min over π of MMD(Σ π_c·P_c, Q), for the source's classes P_c and the target Q, so a changed
    class mix π does not count as a shift. The result is deterministic.

    Parameters
    ----------
    method : "auto", "none", "columns", "rotation", "coral" or "tca"
        "columns" fits an offset and a scale for each column together with π, "coral" also matches
        the covariance, "rotation" rotates the standardized rows about the source's mean, and "tca"
        is `TCA` with an RBF kernel and aligned classes.

    Attributes
    ----------
    method_, reason_ : str
        The method used, and a sentence that says why.
    is_ambiguous_ : bool
        Whether the data could not decide between corrections, so that none was made.
    class_mix_ : array of shape (class,)
        The estimate of π, in the order of `classes_`.
    gap_before_, gap_after_ : float
        The difference between the domains without and with the method.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> X[1::2] *= 2.5  # the target's units
    >>> sample_domain = np.resize([1, -1], len(X))
    >>> model = DomainAdapter().fit(X, np.where(sample_domain > 0, y, -1), sample_domain)
    >>> model.method_, model.score(X[1::2], y[1::2]) > 0.9
    ('columns', True)
    """

    __metadata_request__fit = {"sample_domain": True}  # noqa: RUF012

    def __init__(self, *, method: str = "auto") -> None:
        self.method = method

    @fit_atomically
    def fit(self, X: ArrayLike, y: Any, sample_domain: ArrayLike | None = None) -> Self:
        """Fit on both domains' rows X, of shape (row, column). The target's `y` is never read.

        `sample_domain` is positive on source rows and negative on target rows. Without it, the
        rows labeled −1 are the target.
        """
        check_choice("method", self.method, ("auto", *_METHOD_NAMES))
        rows = check_rows(self, X, reset=True, min_rows=3)
        is_source, self.classes_, labels = encode_source_labels(y, sample_domain, len(rows))
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class on the source rows, {self.classes_[0]}.")
        source, labels = _sample_rows(rows[is_source], labels, _CLASSIFIER_ROWS)
        target = _sample_rows(rows[~is_source], None, _TCA_ROWS)[0]
        # An extreme value must not set a scale or a correction, but it may mark a rare class.
        self._scaler = StandardScaler()
        typical_source = self._scaler.fit_transform(replace_extremes(source))
        source, target = map(self._scaler.transform, (source, replace_extremes(target)))
        selector = Selector(
            *_sample_rows(typical_source, labels, _SELECTION_SOURCE_ROWS),
            target[_space_evenly(len(target), _SELECTION_TARGET_ROWS)],
            origin=-self._scaler.mean_ / self._scaler.scale_,
        )
        self._fit_selection(self._select(selector), selector, source, labels, target)
        if self.method == "auto":
            loss = selector.estimate_worst_loss(self._count_votes(selector.target).argmax(axis=1))
            if loss > _MAX_LOSS:
                reason = (
                    "the data cannot decide, because another class mix explains the target about "
                    f"as well, and under it adapting would lose {100 * loss:.0f} points of accuracy"
                )
                selection = Selection("none", selector.identity, reason, is_ambiguous=True)
                self._fit_selection(selection, selector, source, labels, target)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return each class's fraction of the votes for target rows, of shape (row, class)."""
        check_is_fitted(self, "method_")
        rows = check_rows(self, X, reset=False)
        batches = (self._scaler.transform(rows[b]) for b in gen_batches(len(rows), _BATCH_ROWS))
        return normalize(np.vstack(list(map(self._count_votes, batches))), "l1", copy=False)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the labels of target rows."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def _count_votes(self, standardized: np.ndarray) -> np.ndarray:
        rows = self._correction.apply(standardized)
        rows = rows if self._tca is None else _embed_rows(self._tca, rows)
        return self._classifier.predict_proba(rows) * self._vote_weights

    def _fit_selection(
        self,
        selection: Selection,
        selector: Selector,
        source: np.ndarray,
        labels: np.ndarray,
        target: np.ndarray,
    ) -> None:
        method, reason, self._correction = selection.method, selection.reason, selection.correction
        self._tca, gap = None, selector.measure_gap(self._correction)
        if selection.allows_tca:
            # TCA presumes a similar class mix, under which each domain is standardized separately.
            scaler = StandardScaler().fit(target)
            scale = 1 / scaler.scale_
            correction = replace(selector.identity, scale=scale, offset=-scale * scaler.mean_)
            tca = _fit_tca(*_sample_rows(source, labels, _TCA_ROWS), correction.apply(target))
            if tca_reason := _get_tca_reason(tca, selection, selector):
                method, reason, self._correction, self._tca = "tca", tca_reason, correction, tca
                source = _embed_rows(tca, source)
                meter = GapMeter(_embed_rows(tca, selector.model.rows), selector.model.labels)
                gap = meter.measure_gap(_embed_rows(tca, correction.apply(selector.target)))
        self._classifier = fit_classifier(source, labels)
        self.method_, self.reason_ = method, f"Chose {_METHOD_NAMES[method]}: {reason}."
        self.is_ambiguous_ = selection.is_ambiguous
        self.class_mix_ = self._correction.mix if method in ("columns", "coral") else gap.mix
        self.gap_before_ = selector.initial_gap.distance
        self.gap_after_ = gap.distance
        # Bayes' rule for the estimated class mix, smoothed so that no class is ruled out.
        prior = np.bincount(labels) / len(labels)
        is_weighted = selection.weights_votes and method != "tca"
        self._vote_weights = self.class_mix_ / prior + 0.1 if is_weighted else 1.0

    def _select(self, selector: Selector) -> Selection:
        if self.method == "auto":
            return selector.select_correction()
        correction = selector.identity
        if self.method in ("columns", "coral"):
            correction = selector.column_corrections[0]
        if self.method == "coral":
            correction = selector.search.match_covariance(correction, correction.mix)
        if self.method == "rotation":
            correction = selector.search.match_rotation()
        reason = f'method="{self.method}" was requested'
        return Selection(
            self.method,
            correction,
            reason,
            allows_tca=self.method == "tca",
            weights_votes=self.method == "columns",
        )


def _space_evenly(row_count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, row_count - 1, min(row_count, max_count)).astype(int)


def _sample_rows(
    rows: np.ndarray, labels: np.ndarray | None, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a stratified sample that holds every class and does not depend on the rows' order."""
    labels = np.zeros(len(rows), int) if labels is None else labels
    order = np.lexsort((compute_row_ids(rows), labels))
    class_starts = np.searchsorted(labels[order], np.arange(labels.max() + 1))
    indices = order[np.union1d(_space_evenly(len(rows), max_count), class_starts)]
    return rows[indices], labels[indices]


def _fit_tca(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> TCA:
    rows = np.vstack([source, target]).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    tca = TCA(
        int(np.clip(len(rows) // 4, 1, _TCA_COMPONENTS)),
        kernel="rbf",
        align_classes=True,
        n_landmarks=_TCA_LANDMARKS if len(rows) > 4 * _TCA_LANDMARKS else None,
        random_state=0,
    )
    sample_domain = np.repeat([1, -1], [len(source), len(target)])
    return tca.fit(rows, np.resize(labels, len(rows)), sample_domain)


def _embed_rows(tca: TCA, rows: np.ndarray) -> np.ndarray:
    return tca.transform(rows.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))


def _get_tca_reason(tca: TCA, selection: Selection, selector: Selector) -> str | None:
    """Return the reason to prefer `tca` to `selection`, or `None`."""
    if selection.method == "tca":
        return selection.reason
    labels = selector.model.labels
    embedded = fit_classifier(_embed_rows(tca, selector.model.rows), labels)
    before, after = selector.is_correct_on_source, embedded.predict(None) == labels
    if not is_significantly_positive(after.astype(int) - before):
        return None
    return (
        "the class mix is similar, and its components raise the source's leave-one-out accuracy "
        f"from {before.mean():.0%} to {after.mean():.0%}"
    )
