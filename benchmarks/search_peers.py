"""A grid search over other libraries' kernels. sQUlearn's runs under `QULACS_PYTHON`."""

from feature_maps import build_plain_circuit
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

PENALTIES, SCALES = [0.1, 1, 10, 100], [0.1, 0.3, 1.0]


def run_search(search, X):
    """Return the mean accuracy of each C and scale."""
    labels = X[:, 0] + X[:, 1] * X[:, 2] * X.shape[1] ** 0.5 > 0
    return search.fit(X, labels).cv_results_["mean_test_score"]


def set_up_search(evaluate, X):
    """These kernels have no scale, so a step of the pipeline applies it."""

    def compute_matrix(left, right):  # a function, which `clone` does not copy
        return evaluate(left) if left is right else evaluate(left, right)

    scaler = FunctionTransformer(lambda rows, scale: scale * rows)
    model = Pipeline([("transformer", scaler), ("svc", SVC(kernel=compute_matrix))])
    grid = {"svc__C": PENALTIES, "transformer__kw_args": [{"scale": scale} for scale in SCALES]}
    return lambda: run_search(GridSearchCV(model, grid), X)


def set_up_qiskit(X):
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    circuit = build_plain_circuit("IQP", X.shape[1])
    kernel = FidelityStatevectorKernel(
        feature_map=circuit, auto_clear_cache=False, enforce_psd=False
    )
    return set_up_search(kernel.evaluate, X)


def set_up_squlearn(X):
    """sQUlearn's Qulacs executor has no RZZ, so it gets CX, RZ, CX."""
    from squlearn import Executor
    from squlearn.encoding_circuit import QiskitEncodingCircuit
    from squlearn.kernel import FidelityKernel

    circuit = QiskitEncodingCircuit(build_plain_circuit("IQP", X.shape[1]).decompose("rzz"))
    return set_up_search(FidelityKernel(circuit, Executor("qulacs")).evaluate, X)
