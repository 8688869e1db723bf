"""The choice of a correction for a target domain, made without the target's labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from qklab.tabular.shift.class_model import ClassModel
from qklab.tabular.shift.corrections import Correction, CorrectionSearch
from qklab.tabular.shift.gap import Gap, GapMeter
from qklab.tabular.shift.rotation import rotate_out_of_fold

# Gaps are in standard errors. A shift needs more evidence than a misfit of its correction.
_MIN_SHIFT_GAP = 3.0
_MAX_FITTED_GAP = 1.5
_MAX_RESIDUAL_FRACTION = 0.1
_MAX_STANDARDIZED_FRACTION = 0.15
_MAX_CHANGE_RATIO = 1.5
_TIE_ERRORS = 1.5
_MIN_DISAGREEMENT = 0.2
_MAX_DISTANCE_RATIO = 0.75
_MAX_ROTATED_DISTANCE_RATIO = 0.95
_MAX_ROTATED_COLUMNS = 100
# Total variation distances between the target's class mix and the source's.
_MAX_SIMILAR_MIX_DISTANCE = 0.3
_MAX_EQUAL_MIX_DISTANCE = 0.12


@dataclass(frozen=True)
class Selection:
    """A method and its correction.

    `explains_shift` is whether the corrected gap is within sampling error, `allows_tca` whether TCA
    may replace the correction, and `weights_votes` whether the class mix weights the neighbors.
    """

    method: str
    correction: Correction
    reason: str
    explains_shift: bool = True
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
        self.identity = self.search.fit_identity()
        self.standardization = self.search.match_columns(self.model.prior)
        self.initial_gap = self.measure_gap(self.identity)

    @cached_property
    def column_corrections(self) -> list[Correction]:
        return self.search.search_columns(self.identity)

    def measure_gap(self, correction: Correction) -> Gap:
        return self.meter.measure_gap(correction.apply(self.target))

    @cached_property
    def is_correct_on_source(self) -> np.ndarray:
        """Whether the classifier labels each source row correctly when that row is left out."""
        return self.classifier.predict(None) == self.model.labels

    @cached_property
    def _rotated_distance(self) -> float:
        """`_measure_distance` under a rotation, which is cross-validated against overfitting."""
        if self.target.shape[1] > _MAX_ROTATED_COLUMNS:
            return np.inf
        return self._measure_row_distance(rotate_out_of_fold(self.model.rows, self.target))

    @cached_property
    def _rotation(self) -> Selection:
        correction = self.search.match_rotation(self.identity)
        reason = "it brings rows that it was not fitted on nearer to the source's"
        is_similar = self._is_similar(self.measure_gap(correction).mix)
        return Selection("rotation", correction, reason, weights_votes=not is_similar)

    def select_correction(self) -> Selection:
        """Return the least change that explains the shift, or else the safest one."""
        selection = self._select_affine_correction()
        # Where neighbors cannot separate the classes, an apparent change of mix is unreliable.
        is_inseparable = self.is_correct_on_source.mean() < 0.5
        if is_inseparable and self._closes_gap(self.standardization, _MAX_STANDARDIZED_FRACTION):
            return replace(selection, allows_tca=True)
        return selection

    def _select_affine_correction(self) -> Selection:
        gap = self.initial_gap
        if gap.significance < _MIN_SHIFT_GAP:
            reason = "the target matches a mix of the source's classes within sampling error"
            if self._is_similar(gap.mix):
                return Selection("none", self.identity, reason, allows_tca=True)
            reason += ", so only the votes are weighted by that mix"
            return Selection("none", self.identity, reason, weights_votes=True)
        best = self.column_corrections[0]
        rival_distance = min(
            map(self._measure_distance, (self.identity, best, self.standardization))
        )
        is_nearest = self._rotated_distance < _MAX_ROTATED_DISTANCE_RATIO * rival_distance
        if is_nearest and (
            self._closes_gap(self._rotation.correction) or not self._closes_gap(best)
        ):
            return self._rotation
        # One class can imitate a rotated domain, but only through a far larger correction.
        is_plausible = best.change < _MAX_CHANGE_RATIO * self.standardization.change
        if is_plausible and self._closes_gap(best):
            selection = self._break_tie(best)
        elif self._closes_gap(self.standardization):
            selection = self._select_columns(self.standardization)
        else:
            return self._select_fallback(gap)
        before, after = map(self._predict_labels, (self.identity, selection.correction))
        if np.mean(before != after) > 0.5 and not self._is_nearer(selection.correction):
            reason = (
                "the data cannot decide, because the best correction changes most labels without "
                "bringing the rows much nearer to the source's"
            )
            return Selection("none", self.identity, reason, is_ambiguous=True)
        return selection

    def _select_columns(self, correction: Correction) -> Selection:
        reason = "an offset and a scale for each column explain the shift"
        if self._compute_mix_distance(correction.mix) > _MAX_EQUAL_MIX_DISTANCE:
            reason += ", together with a changed class mix"
        is_similar = self._is_similar(self.measure_gap(correction).mix)
        return Selection("columns", correction, reason, allows_tca=is_similar, weights_votes=True)

    def _break_tie(self, best: Correction) -> Selection:
        """Among corrections that fit as well as `best` but disagree, change the fewest labels."""
        predicted = self._predict_labels(best)
        rivals = [
            rival
            for rival in self.column_corrections[1:]
            if _is_tied(rival, best)
            and np.mean(self._predict_labels(rival) != predicted) > _MIN_DISAGREEMENT
            and self._closes_gap(rival)
        ]
        if not rivals:
            return self._select_columns(best)
        unadapted = self._predict_labels(self.identity)
        smallest = min([best, *rivals], key=lambda c: np.sum(self._predict_labels(c) != unadapted))
        reason = (
            "the data cannot decide between per-column corrections that fit equally well and "
            "give different labels, so this is the one that changes the fewest labels"
        )
        return Selection("columns", smallest, reason, is_ambiguous=True, weights_votes=True)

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
        allows_tca = is_equal_mix or self._is_nearer(self.standardization)
        return Selection(
            "none",
            self.identity,
            reason,
            explains_shift=False,
            is_ambiguous=not allows_tca,
            allows_tca=allows_tca,
        )

    def _closes_gap(self, correction: Correction, fraction: float = _MAX_RESIDUAL_FRACTION) -> bool:
        limit = max(_MAX_FITTED_GAP, fraction * self.initial_gap.significance)
        return self.measure_gap(correction).significance < limit

    def _is_nearer(self, correction: Correction) -> bool:
        """Return whether `correction` clearly shortens the distances to the nearest source rows."""
        before, after = map(self._measure_distance, (self.identity, correction))
        return after < _MAX_DISTANCE_RATIO * before

    def _measure_distance(self, correction: Correction) -> float:
        return self._measure_row_distance(correction.apply(self.target))

    def _measure_row_distance(self, rows: np.ndarray) -> float:
        """Return the mean distance from each of `rows` to the nearest source row."""
        return self.classifier.kneighbors(rows, 1)[0].mean()

    def _is_similar(self, mix: np.ndarray) -> bool:
        return self._compute_mix_distance(mix) < _MAX_SIMILAR_MIX_DISTANCE

    def _compute_mix_distance(self, mix: np.ndarray) -> float:
        return float(np.abs(mix - self.model.prior).sum() / 2)

    def _predict_labels(self, correction: Correction) -> np.ndarray:
        return self.classifier.predict(correction.apply(self.target))

    def _measure_votes(self, correction: Correction) -> np.ndarray:
        """Return the winning class's share of each row's votes."""
        return self.classifier.predict_proba(correction.apply(self.target)).max(axis=1)


def _is_tied(rival: Correction, best: Correction) -> bool:
    differences = best.log_likelihoods - rival.log_likelihoods
    error = np.sqrt(len(differences)) * differences.std()
    return best.log_posterior - rival.log_posterior < _TIE_ERRORS * error


def is_significantly_positive(differences: np.ndarray) -> bool:
    """Return whether paired `differences` have a mean of more than three standard errors."""
    return bool(differences.mean() > 3 * differences.std() / np.sqrt(len(differences)))
