"""The label, colour and marker of each method, and the titles of columns and their values."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

# Paul Tol's and Okabe and Ito's colours, which stay distinct under colour blindness.
_BUILT_IN = {
    "inversion": ("Inversion test", "#0072B2", "o"),
    "swap": ("Swap test", "#56B4E9", "s"),
    "randomized": ("Randomized, Haar", "#D55E00", "^"),
    "haar_control": ("Haar, as many bases as design", "#E69F00", "v"),
    "design": ("Randomized, design", "#009E73", "D"),
    "projected": ("Projected", "#CC79A7", "P"),
    "vs_inversion": ("Subsampling, inversion", "#332288", "o"),
    "vs_randomized": ("Subsampling, randomized", "#882255", "^"),
    "rotated_randomized": ("Rotated, randomized", "#44AA99", "D"),
    "rbf": ("RBF", "#000000", "X"),
    "vs_rbf": ("Subsampling, RBF", "#999999", "s"),
    "rotated_rbf": ("Rotated, RBF", "#999933", "D"),
    "isolation_forest": ("Isolation forest", "#117733", "p"),
    "nearest_neighbours": ("5 nearest neighbours", "#DDCC77", "P"),
    "min_cov_det": ("Minimum covariance determinant", "#999933", "v"),
    "detector": ("Detector", "#CC3311", "o"),
    "detector_rbf": ("Detector, RBF kernel", "#555555", "s"),
    "detector_shots": ("Detector, shots", "#EE7733", "^"),
    "standardised": ("Each domain standardised", "#44AA99", "D"),
    "retrained": ("Retrained on the target", "#AA4499", "P"),
    "pca": ("PCA", "#DDCC77", "s"),
    "none": ("No adaptation", "#999999", "X"),
    "kernel_pca": ("Kernel PCA", "#DDCC77", "s"),
    "tca": ("TCA", "#000000", "o"),
    "jda": ("JDA", "#117733", "D"),
    "coral": ("CORAL", "#D55E00", "P"),
    "linear_ot": ("Linear optimal transport", "#56B4E9", "p"),
    "adapter": ("DomainAdapter", "#CC3311", "o"),
    "linear_algebra": ("Linear-algebra qTCA", "#0072B2", "^"),
    "as_printed": ("qTCA as printed", "#D55E00", "X"),
    "printed_inverse": ("Corrected clock, printed 1/λ", "#E69F00", "s"),
    "variational": ("Variational qTCA", "#CC79A7", "v"),
    "variational_shots": ("Variational qTCA, shots", "#882255", "P"),
    "qsvm": ("Quantum SVM, ξ = features/rows", "#009E73", "o"),
    "qsvm_unit_xi": ("Quantum SVM, ξ = 1", "#332288", "s"),
    "lssvm": ("Classical LS-SVM", "#555555", "X"),
    "linear": ("Linear", "#999999", "s"),
    "rbf_reduced": ("RBF, reduced columns", "#555555", "s"),
    "quantum": ("Quantum", "#0072B2", "o"),
    "iqp": ("IQP", "#0072B2", "o"),
    "separable": ("Separable", "#56B4E9", "s"),
}
_USER_COLORS = ["#EE3377", "#7B3FE4", "#66A61E", "#8C510A", "#F0B400", "#00B8C4", "#003F5C"]
_USER_MARKERS = "<>hdH8"
# The label and the line style of each suffix of a method's name.
_VARIANTS = {
    "mean": ("", None),
    "max": ("max", "--"),
    "unmitigated": ("unmitigated", "--"),
    "packed": ("packed", ":"),
    "unpacked": ("", None),
    "trained": ("trained", "--"),
    "tuned": ("best of {}", "-."),
    "pca": ("{} components", None),
    "unentangled": ("no entanglement", ":"),
    "surrogate": ("Gaussian surrogate", ":"),
    "published": ("as published", None),
    "documented": ("as documented", None),
    "bandwidth": ("tuned bandwidth", None),
    "scaled": ("scaled columns", None),
}
_VARIANT = re.compile(rf"_({'|'.join(_VARIANTS)})(\d*)(?=_|$)")
DATASET_TITLES = {
    "digits-mnist": "Digits → MNIST",
    "digits-background": "Digits → digits on a background",
    "moons": "Moons → rotated moons",
}
_TITLES = {
    "dataset": "Data set",
    "group": "Sets",
    "n_train": "Rows",
    "n_features": "Features",
    "n_qubits": "Qubits",
    "p_value": "p (Holm)",
    "ap": "AP",
    "auroc": "AUROC",
    "train_circuits": "Training circuits",
    "train_shots": "Training shots",
    "train_seconds": "Training, simulator time",
    "test_seconds": "Test, simulator time",
    "unentangled": "Circuit without entanglement",
    "surrogate": "Gaussian surrogate",
    "classical": "Classical control",
    "r2": "R²",
    "concentration": "Variance off the diagonal",
    "rmse": "RMSE",
    "mae": "MAE",
    "knn": "Nearest neighbour",
    "svm": "SVM",
    "qsvm": "Quantum SVM",
    "own": "Own classifier",
    "held_out": "Held-out sets",
    "tuning": "Tuning sets",
    "other": "Other sets",
    "second_day": "First day to second",
    "rescaled_sensor": "Every third column rescaled",
}


def get_title(name: str) -> str:
    """Return the title of a column, or of a value in a built-in grouping column."""
    return _TITLES.get(name) or name[:1].upper() + name[1:].replace("_", " ")


class MethodStyle(NamedTuple):
    label: str
    color: str
    marker: str
    linestyle: str = "-"


class MethodStyles:
    """Maps a name in the results to its style. `methods` are the entries of `params.yaml`.

    A variant, such as `rbf_tuned5`, has the colour of its base. A user-defined method takes the
    next colour in the order of `methods`.
    """

    def __init__(self, methods: Mapping[str, Any]) -> None:
        self._styles = {name: MethodStyle(*style) for name, style in _BUILT_IN.items()}
        user_count, names_by_label = 0, dict[str, str]()
        for name, method in methods.items():
            style = self(name)
            if method.reference or name.removesuffix("_unmitigated") not in _BUILT_IN:
                color = _USER_COLORS[user_count % len(_USER_COLORS)]
                style = MethodStyle(name, color, _USER_MARKERS[user_count % len(_USER_MARKERS)])
                user_count += 1
            label = " ".join((method.label or style.label).split())
            if (other := names_by_label.setdefault(label, name)) != name:
                raise ValueError(f"params.yaml: {other} and {name} both have label={label!r}.")
            self._styles[name] = style._replace(label=label)

    def __call__(self, name: str) -> MethodStyle:
        bases = (b for b in self._styles if not _VARIANT.sub("", name.removeprefix(b)))
        base = max(bases, key=len, default=name)
        style = self._styles.get(base, MethodStyle(name, "#555555", "o"))
        for variant, number in _VARIANT.findall(name.removeprefix(base)):
            suffix, linestyle = _VARIANTS[variant]
            label = ", ".join(filter(None, [style.label, suffix.format(number)]))
            style = style._replace(label=label, linestyle=linestyle or style.linestyle)
        return style
