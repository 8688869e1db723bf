"""Pairs of a source and a target domain: embedded ones, and the published benchmarks."""

from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.datasets import load_digits, make_moons
from sklearn.preprocessing import normalize, scale

from qklab.data.download import fetch

LabelledRows = tuple[np.ndarray, np.ndarray]

MNIST_SAMPLE = Path("data/raw/mnist_8x8.csv")
BENCHMARKS = {
    "digits": ["usps-mnist", "mnist-usps"],
    "coil": ["coil1-coil2", "coil2-coil1"],
    "office": ["-".join(p) for p in permutations(("amazon", "caltech", "dslr", "webcam"), 2)],
}
_SOURCE = "https://raw.githubusercontent.com/chamwen/JPDA/b056e5eca625fc480aa605242348809f9199d5f8"
CHECKSUMS = {
    "COIL1_vs_COIL2.mat": "8579073db70b133ce9f4c7a0c76ca1d9c54e6d398a955a087ca5a60e3063a316",
    "USPS_vs_MNIST.mat": "1f3f217d303cc4891589024bf7b620ee3f4dee867652fd27767387e64475d979",
    "amazon_SURF_L10.mat": "df32548b994e18d364c99e1f317e1fae100597259f0423a41b90f4f68187bb1f",
    "caltech_SURF_L10.mat": "4f9334c8ced489d5054de97a5fd51a61f017f3bcd1f38c9a85c6d78cb9d7bda5",
    "dslr_SURF_L10.mat": "44d673c68e1d07b837893aa74dba3b986e4a6cc3fd66f0dd357683bdef059216",
    "webcam_SURF_L10.mat": "a6a9c78b4b7181dfbb58bcfd351d4ebd737f171c31247b8884948aa156d3f700",
}
_PAIRED_FILES = {
    "usps": ("USPS_vs_MNIST.mat", "s"),
    "mnist": ("USPS_vs_MNIST.mat", "t"),
    "coil1": ("COIL1_vs_COIL2.mat", "s"),
    "coil2": ("COIL1_vs_COIL2.mat", "t"),
}


@dataclass(frozen=True)
class Domains:
    """The source's rows, then the target's. `sample_domain` is +1 on the first, −1 on the rest."""

    X: np.ndarray
    y: np.ndarray
    sample_domain: np.ndarray
    target_indices: np.ndarray | None = None  # in the target's table; `None` for fresh draws

    @property
    def source(self) -> np.ndarray:
        return self.sample_domain > 0

    @property
    def known_labels(self) -> np.ndarray:
        """`y` with the target labels masked by −1."""
        return np.where(self.source, self.y, -1)


def embedded_domains(name: str, rows: int, seed: int, root: Path = Path()) -> Domains:
    """Return `rows` rows, half from each domain. `root` is the study directory.

    - digits-mnist: scikit-learn's 8 × 8 digits, and MNIST's at the same size.
    - digits-background: those digits, and others of them on one fixed, random background.
    - moons: two moons, and two moons rotated by 30°.
    """
    rng = np.random.default_rng(seed)
    half = rows // 2
    if name == "moons":
        X, y = make_moons(rows, noise=0.1, random_state=int(rng.integers(2**32)))
        cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
        X -= [0.5, 0.25]
        return _stack_domains(
            (X[:half], y[:half]), (X[half:] @ [[cos, sin], [-sin, cos]], y[half:])
        )
    X, y, indices = _sample_digits(load_digits(return_X_y=True), rows, rng)
    if name == "digits-background":
        target = X[half:] + rng.uniform(size=64), y[half:]
        return _stack_domains((X[:half], y[:half]), target, indices[half:])
    if name == "digits-mnist":
        table = np.loadtxt(root / MNIST_SAMPLE, int, delimiter=",", skiprows=1)
        images, labels, indices = _sample_digits((table[:, :-1], table[:, -1]), rows - half, rng)
        return _stack_domains((X[:half], y[:half]), (images, labels), indices)
    raise ValueError(f"name must be digits-mnist, digits-background or moons, not {name!r}.")


def load_benchmark_domains(pair: str) -> Domains:
    """Load a pair of `BENCHMARKS`, preprocessed as in Long et al. (2013)."""
    if not any(pair in pairs for pairs in BENCHMARKS.values()):
        raise ValueError(f"{pair!r} is not a pair of the benchmarks {', '.join(BENCHMARKS)}.")
    source, target = map(_load_domain, pair.split("-"))
    return _stack_domains(source, target)


def get_domain_path(domain: str) -> Path:
    """Return the verified file that contains a benchmark domain."""
    file_name = _PAIRED_FILES[domain][0] if domain in _PAIRED_FILES else f"{domain}_SURF_L10.mat"
    directory = "data" if domain in _PAIRED_FILES else "data/Office"
    return fetch(
        f"adaptation/{file_name}", f"{_SOURCE}/{directory}/{file_name}", CHECKSUMS[file_name]
    )


def _load_domain(domain: str) -> LabelledRows:
    if domain not in _PAIRED_FILES:
        arrays = loadmat(get_domain_path(domain))
        return scale(normalize(arrays["fts"].astype(float), "l1")), arrays["labels"].ravel()
    import h5py  # Only the study extra installs it.

    suffix = _PAIRED_FILES[domain][1]
    with h5py.File(get_domain_path(domain)) as arrays:
        return normalize(arrays[f"X{suffix}"][:]), arrays[f"Y{suffix}"][0]


def _sample_digits(digits: LabelledRows, rows: int, rng: np.random.Generator) -> tuple:
    X, y = digits
    if rows > len(X):
        raise ValueError(f"rows={rows:,} exceeds the number of available digits ({len(X):,}).")
    indices = rng.choice(len(X), rows, replace=False)
    return X[indices] / 16, y[indices], indices


def _stack_domains(source: LabelledRows, target: LabelledRows, *indices: np.ndarray) -> Domains:
    sample_domain = np.repeat([1, -1], [len(source[1]), len(target[1])])
    labels = np.append(source[1], target[1]).astype(int)
    return Domains(np.vstack([source[0], target[0]]), labels, sample_domain, *indices)
