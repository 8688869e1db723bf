"""Affine maps from the target domain to the source domain that allow for the class mix."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from qklab.tabular.shift.class_model import ClassModel

_SCREENING_STEPS, _REFINEMENT_STEPS, _REFINED_STARTS = 2, 20, 3
_CORAL_RANK = 64
_NEIGHBOR_COUNT, _ROTATION_STEPS, _TOLERANCE = 3, 30, 1e-3
_IDENTITY_WEIGHT = 5.0  # in rows; it keeps the directions that few rows determine unrotated


@dataclass(frozen=True)
class Correction:
    """The map z = x·scale + offset, then z + (z − center)·left·right from `mixing`.

    `mix` is the target's class mix under the map. `log_likelihoods` has one entry for each target
    row, and `change` is the negative log prior of `scale` and `offset`.
    """

    scale: np.ndarray
    offset: np.ndarray
    mix: np.ndarray
    log_likelihoods: np.ndarray
    change: float = 0.0
    mixing: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def apply(self, rows: np.ndarray) -> np.ndarray:
        rows = rows * self.scale + self.offset
        if self.mixing is not None:
            center, left, right = self.mixing
            rows += (rows - center) @ left @ right
        return rows

    @property
    def log_posterior(self) -> float:
        return float(self.log_likelihoods.sum() - self.change)


class CorrectionSearch:
    """Fits corrections of `target`, whose rows have the standardization of `model`'s rows.

    `origin` is the standardized value of each column's zero, which a change of units keeps.
    """

    def __init__(self, model: ClassModel, target: np.ndarray, origin: np.ndarray) -> None:
        self.model, self.target, self.origin = model, target, origin
        self.mean, self.variance = target.mean(axis=0), target.var(axis=0)
        self.is_constant = np.ptp(target, axis=0) <= 1e-12 * np.abs(self.mean)
        deviations = (target - self.mean) / np.sqrt(np.where(self.is_constant, 1, self.variance))
        self.kurtosis = np.mean(deviations**4, axis=0)
        ones = np.ones_like(self.mean)
        self.identity = Correction(ones, 0 * ones, *model.estimate_mix(target, model.prior, ones))

    def match_columns(self, mix: np.ndarray) -> Correction:
        """Match each column's mean and variance to those of the source reweighted to `mix`.

        Differences within sampling error are shrunk to zero (the non-negative garrote).
        """
        mean, variance, kurtosis = self.model.compute_moments(mix)
        target_count, source_count = len(self.target), self.model.count_effective_rows(mix)
        is_scalable = ~self.is_constant
        ratio = (variance + 1e-4) / np.where(is_scalable, self.variance, 1)
        log_scale = np.where(is_scalable, np.log(ratio) / 2, 0)
        scale_error = (
            np.maximum(self.kurtosis - 1, 1) / target_count
            + np.maximum(kurtosis - 1, 1) / source_count
        ) / 4
        scale_evidence = log_scale**2 / scale_error
        scale = np.exp(log_scale * _compute_shrinkage(scale_evidence))
        mean_error = (variance + 1e-2) * (1 / target_count + 1 / source_count)
        mean_evidence = (mean - self.mean) ** 2 / mean_error
        is_rescaled = 1 - _compute_shrinkage(scale_evidence)
        residual = (mean - self.mean) * (1 - _compute_shrinkage(mean_evidence)) * is_rescaled
        offset = mean - residual - scale * self.mean
        # A pure change of units moves the mean too, but leaves the origin where it is.
        origin_distance = (mean - self.origin) ** 2
        origin_shift = mean - self.origin - np.exp(log_scale) * (self.mean - self.origin)
        origin_evidence = origin_shift**2 / (mean_error + origin_distance * scale_error)
        offset_cost = np.minimum(
            np.log1p(mean_evidence),
            np.log1p(origin_evidence) + np.log1p(origin_distance * scale_error / mean_error) / 2,
        )
        change = float(np.sum(np.log1p(scale_evidence) + offset_cost))
        mix, log_likelihoods = self.model.estimate_mix(self.target * scale + offset, mix, scale)
        return Correction(scale, offset, mix, log_likelihoods, change)

    def search_columns(self) -> list[Correction]:
        """Return the fixed points of `match_columns` from several class mixes, the best first."""
        prior = self.model.prior
        vertices = np.eye(len(prior))
        starts = [*vertices, *(0.7 * vertices + 0.3 * prior)]
        screened = [self._iterate(mix, _SCREENING_STEPS) for mix in starts]
        screened.sort(key=lambda correction: -correction.log_posterior)
        mixes = [prior, self.identity.mix, *(c.mix for c in screened[:_REFINED_STARTS])]
        refined = [self._iterate(mix, _REFINEMENT_STEPS) for mix in mixes]
        return sorted(refined + screened, key=lambda correction: -correction.log_posterior)

    def match_covariance(self, columns: Correction, mix: np.ndarray) -> Correction:
        """Add CORAL (Sun et al., 2016) to `columns`, against the source reweighted to `mix`.

        It acts within the leading principal subspace of both domains.
        """
        model, target = self.model, columns.apply(self.target)
        weights = (mix / model.counts)[model.labels]
        center = target.mean(axis=0)
        source = (model.rows - weights @ model.rows) * np.sqrt(weights)[:, None]
        target = (target - center) / np.sqrt(len(target))
        basis = np.eye(target.shape[1])
        if len(basis) > _CORAL_RANK:
            basis = randomized_svd(np.vstack([source, target]), _CORAL_RANK, random_state=0)[2].T
        ridge = 0.5 * basis.shape[1] / min(len(source), len(target))
        matrix = _compute_root(target @ basis, ridge, -1) @ _compute_root(source @ basis, ridge, 1)
        return replace(columns, mixing=(center, basis, (matrix - np.eye(len(matrix))) @ basis.T))

    def match_rotation(self) -> Correction:
        """Return a rotation about the source's mean."""
        rotation, basis = fit_rotation(self.model.rows, self.target), np.eye(len(self.mean))
        return replace(self.identity, mixing=(np.zeros(len(basis)), basis, rotation - basis))

    def _iterate(self, mix: np.ndarray, step_count: int) -> Correction:
        best = latest = self.match_columns(mix)
        for _ in range(step_count - 1):
            if np.abs(latest.mix - mix).sum() < 0.005:
                break
            mix = latest.mix
            latest = self.match_columns(mix)
            best = max(best, latest, key=lambda correction: correction.log_posterior)
        return best


def fit_rotation(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return an orthogonal R near the identity such that the rows of `target`·R are near `source`.

    This is iterative closest points: each step matches every target row to its nearest source rows.
    A source row may have any number of matches, so the class mix may differ.
    """
    rotation = identity = np.eye(source.shape[1])
    half_norms, count = np.sum(source**2, axis=1) / 2, min(_NEIGHBOR_COUNT, len(source))
    for _ in range(_ROTATION_STEPS):
        distances = half_norms - target @ rotation @ source.T
        matches = source[np.argpartition(distances, count - 1)[:, :count]].mean(axis=1)
        left, _, right = np.linalg.svd(target.T @ matches + _IDENTITY_WEIGHT * identity)
        previous, rotation = rotation, left @ right
        if np.abs(rotation - previous).max() < _TOLERANCE:
            break
    return rotation


def _compute_shrinkage(evidence: np.ndarray) -> np.ndarray:
    """Return the factor for estimates whose squared t statistics are `evidence`."""
    return 1 - 1 / np.maximum(evidence / 2, 1)


def _compute_root(factor: np.ndarray, ridge: float, sign: int) -> np.ndarray:
    """Return (FᵀF + `ridge`·I)^(`sign`/2)."""
    values, vectors = np.linalg.eigh(factor.T @ factor)
    return (vectors * (np.maximum(values, 0) + ridge) ** (sign / 2)) @ vectors.T
