"""The label, colour and marker of each method, and the title of each data set."""

import re
import zlib
from dataclasses import dataclass

import pandas as pd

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
}
_USER_COLOURS = ["#EE3377", "#7B3FE4", "#66A61E", "#8C510A", "#F0B400", "#00B8C4", "#003F5C"]
_USER_MARKERS = "<>hdH8"
_VARIANTS = {
    "mean": "",
    "max": "max",
    "unmitigated": "unmitigated",
    "packed": "packed",
    "unpacked": "",
    "trained": "trained",
    "tuned": "best of {}",
    "pca": "{} components",
}
_VARIANT = re.compile(rf"_({'|'.join(_VARIANTS)})(\d*)(?=_|$)")
_LINESTYLES = {"max": "--", "unmitigated": "--", "trained": "--", "packed": ":", "tuned": "-."}
_DATASET_TITLES = {
    "digits-mnist": "Digits → MNIST",
    "digits-background": "Digits → digits on a background",
    "moons": "Moons → rotated moons",
}
# The values of the result files' grouping columns, in the order of presentation.
TITLES = {
    "knn": "Nearest neighbour",
    "svm": "SVM",
    "qsvm": "Quantum SVM",
    "own": "Own classifier",
    "held_out": "Held-out sets",
    "tuning": "Tuning sets",
    "other": "Other sets",
    "clean": "Clean training rows",
    "contaminated": "5% anomalies in training",
    "second_day": "First day to second",
    "rescaled_sensor": "Every third column rescaled",
    "covariant": "Covariant kernel",
    "detection": "Detection",
    "adaptation": "Adaptation",
    "ap": "Average precision",
    "accuracy": "Accuracy",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "n_train": "Training rows",
    "n_features": "Features",
    "train_circuits": "Training circuits",
    "train_shots": "Training shots",
    "train_seconds": "Training, simulator time (s)",
    "test_circuits": "Test circuits",
    "test_shots": "Test shots",
    "test_seconds": "Test, simulator time (s)",
}


def get_dataset_title(name: object) -> str:
    return _DATASET_TITLES.get(str(name), str(name))


@dataclass(frozen=True)
class MethodStyle:
    label: str
    colour: str
    marker: str
    linestyle: str = "-"

    def __str__(self) -> str:
        return self.label


class MethodStyles:
    """Maps a method's name in the results to its style. `methods` is a study's `methods.csv`.

    A variant, such as `rbf_tuned5`, has the colour of its base. A user's method takes a colour from
    the checksum of its name, or the next free one, so that it has the same colour in every study.
    """

    def __init__(self, methods: pd.DataFrame) -> None:
        methods = methods.reindex(columns=["method", "base", "label", "is_own"]).astype(object)
        methods["base"] = methods["base"].fillna(methods["method"])
        self._bases = dict(zip(methods["method"], methods["base"], strict=True))
        labelled = methods.dropna(subset="label").drop_duplicates("base")
        self._labels = dict(zip(labelled["base"], labelled["label"], strict=True))
        self._entries = dict(_BUILT_IN)
        free_colours: list[str] = []
        bases = methods.sort_values("is_own", ascending=False, kind="stable").drop_duplicates(
            "base"
        )
        for base, is_own in zip(bases["base"], bases["is_own"], strict=True):
            if is_own or not (base in _BUILT_IN or self._is_variant(base)):
                free_colours = free_colours or list(_USER_COLOURS)
                checksum = zlib.crc32(base.encode())
                start = checksum % len(_USER_COLOURS)
                order = _USER_COLOURS[start:] + _USER_COLOURS[:start]
                colour = min(free_colours, key=order.index)
                free_colours.remove(colour)
                self._entries[base] = base, colour, _USER_MARKERS[checksum % len(_USER_MARKERS)]

    @staticmethod
    def _is_variant(name: str) -> bool:
        return _VARIANT.sub("", name) in _BUILT_IN

    def __call__(self, method: str) -> MethodStyle:
        base = self._bases.get(method, method)
        stem = base if base in self._entries else _VARIANT.sub("", base)
        label, colour, marker = self._entries.get(stem, (stem, _USER_COLOURS[0], "o"))
        variants = _VARIANT.findall(method.removeprefix(stem))
        linestyle = next((_LINESTYLES[name] for name, _ in variants if name in _LINESTYLES), "-")
        if base in self._labels:
            label, variants = str(self._labels[base]), _VARIANT.findall(method.removeprefix(base))
        suffixes = filter(None, (_VARIANTS[name].format(number) for name, number in variants))
        return MethodStyle(
            ", ".join([" ".join(label.split()), *suffixes]), colour, marker, linestyle
        )
