"""Plots of kernel matrices, decision boundaries, embeddings and losses, for exploration."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def _create_panels(by_title: dict[str, Any]) -> tuple[Figure, list[tuple[Axes, Any]]]:
    figure = Figure((0.8 + 2.6 * len(by_title), 2.8), layout="constrained")
    panels = [figure.add_subplot(1, len(by_title), i, title=t) for i, t in enumerate(by_title, 1)]
    return figure, list(zip(panels, by_title.values(), strict=True))


def plot_matrices(by_title: dict[str, np.ndarray]) -> Figure:
    """Plot kernel matrices side by side, on one colour scale."""
    figure, panels = _create_panels(by_title)
    images = [axes.imshow(matrix, vmin=0, vmax=1) for axes, matrix in panels]
    figure.colorbar(images[0], ax=figure.axes, label="Kernel value")
    return figure


def plot_boundaries(models: dict[str, Any], train: np.ndarray, anomalies: np.ndarray) -> Figure:
    """Fit each model to rows in the plane, and shade the region that it labels normal."""
    (figure, panels), (x, y) = _create_panels(models), np.mgrid[-4:4:120j, -4:4:120j]
    for axes, model in panels:
        values = model.fit(train).decision_function(np.column_stack([x.ravel(), y.ravel()]))
        axes.contourf(x, y, values.reshape(x.shape), [0, np.inf], colors="C0", alpha=0.3)
        axes.plot(*train.T, ".", markersize=2, label="Training rows")
        axes.plot(*anomalies.T, "x", markersize=3, label="Anomalies")
    axes.legend()
    return figure


def plot_domains(by_title: dict[str, np.ndarray], is_source: np.ndarray) -> Figure:
    """Plot embeddings of shape (row, 2), with the source and target rows in two colours."""
    figure, panels = _create_panels(by_title)
    for axes, rows in panels:
        axes.plot(*rows[is_source].T, "o", markersize=2, label="Source")
        axes.plot(*rows[~is_source].T, "^", markersize=2, label="Target")
    axes.legend()
    return figure


def plot_loss_curve(losses: list[float]) -> Figure:
    """Plot a `KernelTrainer`'s `loss_curve_`."""
    figure = Figure((3.4, 2), layout="constrained")
    figure.add_subplot(xlabel="Iteration", ylabel="Loss").plot(losses)
    return figure
