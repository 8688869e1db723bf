"""The choice of a correction for a target domain, made without the target's labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from qklab.tabular.shift.class_model import ClassModel
from qklab.tabular.shift.corrections import Correction, CorrectionSearch, fit_rotation
from qklab.tabular.shift.gap import Gap, GapMeter

# Gaps are in standard errors. A shift needs more evidence than a misfit of its correction.
_MIN_SHIFT_GAP = 3.0
_MAX_FITTED_GAP = 1.5
_MAX_RESIDUAL_FRACTION = 0.1
_MAX_STANDARDIZED_FRACTION = 0.15
_MAX_CHANGE_RATIO = 1.5
_TIE_ERRORS, _MODEL_ERROR = 1.5, 0.25  # in standard errors, and in nats a row
_MODEL_KURTOSIS = 4.5  # of the class densities
_MAX_DISTANCE_RATIO = 0.75
_MAX_ROTATED_DISTANCE_RATIO = 0.95
_MAX_ROTATED_COLUMNS = 100
# Total variation distances between the target's class mix and the source's.
_MAX_SIMILAR_MIX_DISTANCE = 0.3
_MAX_EQUAL_MIX_DISTANCE = 0.12


@dataclass(frozen=True)
class Selection:
    """A method and its correction.

    `allows_tca` is whether TCA may replace the correction, and `weights_votes` whether the class
    mix weights the neighbors.
    """

    method: str
    correction: Correction
    reason: str
    is_ambiguous: bool = False
    allows_tca: bool = False
    weights_votes: bool = False


def fit_classifier(rows: np.ndarray, labels: np.ndarray) -> KNeighborsClassifier:
    """Return five distance-weighted nearest neighbors."""
    # A tree is slower than brute force from about eight columns.
    algorithm = "kd_tree" if rows.shape[1] < 8 and len(rows) > 2000 else "brute"
    neighbor_count = min(5, len(rows) - 1)
    classifier = KNeighborsClassifier(neighbor_count, weights="distance", algorithm=algorithm)
    return classifier.fit(rows, labels)


class Selector:
    """Compares corrections on samples of both domains, which have the source's standardization."""

    def __init__(
        self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, origin: np.ndarray
    ) -> None:
        self.target, self.model = target, ClassModel(source, labels)
        self.search = CorrectionSearch(self.model, target, origin)
        self.meter, self.classifier = GapMeter(source, labels), fit_classifier(source, labels)
        self.unadapted_labels = self.classifier.predict(target)
        self.identity = self.search.identity
        self.standardization = self.search.match_columns(self.model.prior)
        self.initial_gap = self.measure_gap(self.identity)

    @cached_property
    def column_corrections(self) -> list[Correction]:
        return self.search.search_columns()

    def measure_gap(self, correction: Correction) -> Gap:
        return self.meter.measure_gap(correction.apply(self.target))

    @cached_property
    def is_correct_on_source(self) -> np.ndarray:
        """Whether the classifier labels each source row correctly when that row is left out."""
        return self.classifier.predict(None) == self.model.labels

    @cached_property
    def _rotated_distance(self) -> float:
        """`_measure_distance` with each half of the rows under a rotation fitted on the other."""
        if self.target.shape[1] > _MAX_ROTATED_COLUMNS:
            return np.inf
        folds = permutations([self.target[::2], self.target[1::2]])
        rotated = [rows @ fit_rotation(self.model.rows, other) for rows, other in folds]
        return self.classifier.kneighbors(np.vstack(rotated), 1)[0].mean()

    @cached_property
    def _rotation(self) -> Selection:
        correction = self.search.match_rotation()
        reason = "it brings rows that it was not fitted on nearer to the source's"
        is_similar = self._is_similar(self.measure_gap(correction).mix)
        return Selection("rotation", correction, reason, weights_votes=not is_similar)

    def select_correction(self) -> Selection:
        """Return the least change that explains the shift, or else the safest one."""
        selection = self._select_affine_correction()
        return replace(selection, allows_tca=True) if self._is_mix_unreliable else selection

    @cached_property
    def _is_mix_unreliable(self) -> bool:
        """Whether neighbors cannot separate the classes, and an equal mix nearly closes the gap."""
        is_inseparable = self.is_correct_on_source.mean() < 0.5
        return is_inseparable and self._closes_gap(self.standardization, _MAX_STANDARDIZED_FRACTION)

    def estimate_worst_loss(self, labels: np.ndarray) -> float:
        """Return how much accuracy the target's `labels` may lose against no correction.

        Offsets and scales can match any class mix, which leaves only the classes' shapes to
        identify it. The result is the largest over the mixes that explain the target about equally.
        """
        prior, unadapted = self.model.prior, self.unadapted_labels
        fixed = [replace(self.search.match_columns(m), mix=m) for m in (prior, *np.eye(len(prior)))]
        fitting = list(filter(self._closes_gap, [self.identity, *self.column_corrections, *fixed]))
        best = max(fitting, key=lambda correction: correction.log_posterior, default=self.identity)
        losses, rows = [0.0], np.arange(len(labels))
        histograms = [np.bincount(y, minlength=len(prior)) / len(y) for y in (unadapted, labels)]
        for other in (correction for correction in fitting if self._is_tied(correction, best)):
            votes = self.classifier.predict_proba(other.apply(self.target))
            posterior = normalize((votes + 0.01) * other.mix / prior, "l1")
            # The votes favor their own classifier, so only a loss that the mix implies counts.
            before, after = np.minimum(histograms, other.mix).sum(axis=1)
            loss = np.mean(posterior[rows, unadapted] - posterior[rows, labels])
            losses.append(min(loss, before - after))
        return max(losses)

    def _is_tied(self, other: Correction, best: Correction) -> bool:
        """Allow for sampling error, and for the densities' error, which grows with heavy tails."""
        differences = best.log_likelihoods - other.log_likelihoods
        kurtosis = self.model.compute_moments(other.mix)[2][self.model.is_dense].max()
        error = _TIE_ERRORS * differences.std() / np.sqrt(len(differences))
        error += _MODEL_ERROR * (1 + np.log(max(kurtosis / _MODEL_KURTOSIS, 1)))
        return best.log_posterior - other.log_posterior < error * len(differences)

    def _select_affine_correction(self) -> Selection:
        gap = self.initial_gap
        if gap.significance < _MIN_SHIFT_GAP:
            reason = "the target matches a mix of the source's classes within sampling error"
            if self._is_similar(gap.mix):
                return Selection("none", self.identity, reason, allows_tca=True)
            reason += ", so only the votes are weighted by that mix"
            return Selection("none", self.identity, reason, weights_votes=True)
        best = self.column_corrections[0]
        distance = min(map(self._measure_distance, (self.identity, best, self.standardization)))
        is_nearest = self._rotated_distance < _MAX_ROTATED_DISTANCE_RATIO * distance
        if is_nearest and (
            self._closes_gap(self._rotation.correction) or not self._closes_gap(best)
        ):
            return self._rotation
        # One class can imitate a rotated domain, but only through a far larger correction.
        is_plausible = best.change < _MAX_CHANGE_RATIO * self.standardization.change
        if is_plausible and self._closes_gap(best):
            return self._select_columns(best)
        if self._closes_gap(self.standardization):
            return self._select_columns(self.standardization)
        return self._select_fallback(gap)

    def _select_columns(self, correction: Correction) -> Selection:
        is_changed = self.classifier.predict(correction.apply(self.target)) != self.unadapted_labels
        if is_changed.mean() > 0.5 and not self._is_nearer(correction):
            reason = (
                "the data cannot decide, because the best correction changes most labels without "
                "bringing the rows much nearer to the source's"
            )
            return Selection("none", self.identity, reason, is_ambiguous=True)
        reason = "an offset and a scale for each column explain the shift"
        if self._compute_mix_distance(correction.mix) > _MAX_EQUAL_MIX_DISTANCE:
            reason += ", together with a changed class mix"
        is_similar = self._is_similar(self.measure_gap(correction).mix)
        return Selection("columns", correction, reason, allows_tca=is_similar, weights_votes=True)

    def _select_fallback(self, gap: Gap) -> Selection:
        """Select where no per-column correction explains the shift."""
        is_nearer = self._rotated_distance < self._measure_distance(self.identity)
        if is_nearer and self._closes_gap(self._rotation.correction):
            return self._rotation
        coral = self.search.match_covariance(self.standardization, self.model.prior)
        votes = np.maximum(
            *(self._measure_votes(c).mean() for c in (self.identity, self.standardization))
        )
        if self._closes_gap(coral) and is_significantly_positive(
            self._measure_votes(coral) - votes
        ):
            reason = (
                "the correlations between columns have shifted, and matching them closes the gap "
                "and separates the classes better"
            )
            return Selection("coral", coral, reason)
        reason = (
            "the data cannot decide, because no correction explains the shift and the class mix "
            "may have changed, so the rows stay as they are"
        )
        is_equal_mix = self._compute_mix_distance(gap.mix) < _MAX_EQUAL_MIX_DISTANCE
        if is_equal_mix or self._is_mix_unreliable or self._is_nearer(self.standardization):
            reason = "no affine correction explains the shift, and the class mix seems unchanged"
            return Selection("tca", self.identity, reason, allows_tca=True)
        return Selection("none", self.identity, reason, is_ambiguous=True)

    def _closes_gap(self, correction: Correction, fraction: float = _MAX_RESIDUAL_FRACTION) -> bool:
        limit = max(_MAX_FITTED_GAP, fraction * self.initial_gap.significance)
        return self.measure_gap(correction).significance < limit

    def _is_nearer(self, correction: Correction) -> bool:
        """Return whether `correction` clearly shortens the distances to the nearest source rows."""
        before, after = map(self._measure_distance, (self.identity, correction))
        return after < _MAX_DISTANCE_RATIO * before

    def _measure_distance(self, correction: Correction) -> float:
        """Return the mean distance from each corrected row to the nearest source row."""
        return self.classifier.kneighbors(correction.apply(self.target), 1)[0].mean()

    def _is_similar(self, mix: np.ndarray) -> bool:
        return self._compute_mix_distance(mix) < _MAX_SIMILAR_MIX_DISTANCE

    def _compute_mix_distance(self, mix: np.ndarray) -> float:
        return float(np.abs(mix - self.model.prior).sum() / 2)

    def _measure_votes(self, correction: Correction) -> np.ndarray:
        """Return the winning class's fraction of each row's votes."""
        return self.classifier.predict_proba(correction.apply(self.target)).max(axis=1)


def is_significantly_positive(differences: np.ndarray) -> bool:
    """Return whether paired `differences` have a mean of more than three standard errors."""
    return bool(differences.mean() > 3 * differences.std() / np.sqrt(len(differences)))
