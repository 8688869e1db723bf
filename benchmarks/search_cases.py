"""A five-fold search over four values of C and three scales of the IQP kernel."""

from functools import partial

import search_peers
from harness import Case, ExternalSetup, draw_rows, format_shape
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import qklab


def set_up_search(search_class, X):
    model = SVC(kernel=qklab.FidelityKernel(qklab.iqp_map(X.shape[1])))
    grid = {"C": search_peers.PENALTIES, "kernel__scale": search_peers.SCALES}
    return partial(search_peers.run_search, search_class(model, grid), X)


def generate_cases():
    for X in (draw_rows(300, 10), draw_rows(300, 12)):
        ours = partial(set_up_search, qklab.KernelSearchCV, X)
        peers = {"`GridSearchCV`": partial(set_up_search, GridSearchCV, X)}
        yield Case("`KernelSearchCV`, against our kernel", format_shape(X), ours, peers, ratio=3)
    for X in (draw_rows(100, 10), draw_rows(300, 10)):
        ours = partial(set_up_search, qklab.KernelSearchCV, X)
        peers = {
            "qiskit-machine-learning": partial(search_peers.set_up_qiskit, X),
            "sQUlearn": ExternalSetup("search_peers:set_up_squlearn", X),
        }
        feature = "`KernelSearchCV`, against other kernels"
        yield Case(feature, format_shape(X), ours, peers, ratio=100)
