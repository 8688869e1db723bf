import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from ruamel.yaml import YAML
from support import ROOT

import qklab.study
from qklab.study import list_entries

LOF = "sklearn.neighbors:LocalOutlierFactor"
MAPS = """
from qiskit.circuit import ParameterVector, QuantumCircuit
from helpers import GATE
NUMBER = 3
def build_map(n_features):
    circuit = QuantumCircuit(n_features)
    for qubit, angle in enumerate(ParameterVector("x", n_features)):
        getattr(circuit, GATE)(angle, qubit)
    return circuit
def build_list(n_features):
    return []
def build_with_typo(n_features):
    return QuantumCircut(n_features)
def build_with_reset(n_features):
    circuit = build_map(n_features)
    circuit.reset(0)
    return circuit
def build_wide_map(n_features):
    assert n_features == 20
    return build_map(n_features)
"""


@pytest.fixture
def directory(study_directory):
    files = {"maps.py": MAPS, "helpers.py": "GATE = 'ry'", "broken.py": "1 / 0", "bad.qpy": "text"}
    for name, content in files.items():
        (study_directory.root / "methods" / name).write_text(content)
    return study_directory


def with_map(reference, **settings):
    return {"kernels.methods.new": {"model": "inversion", "feature_map": reference, **settings}}


def with_method(**settings):
    return {"kernels.methods.new": settings}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.mu": 0.2}, "train.mu: unknown key"),
        ({"kernels.methods.swap.shot": 5}, "kernels.methods.swap.shot: unknown key"),
        ({"kernels.methods.rbf.shots": 5}, "model rbf takes no shots"),
        ({"train.nu": "0.1"}, "train.nu: Input should be a valid number"),
        ({"quick.anomaly.seeds": True}, "quick.anomaly.seeds"),
        ({"paper.anomaly.sizes": [10**9]}, "paper.anomaly.sizes.0"),
        ({"profile": "quick; rm -r x"}, "profile"),
        (with_map("methods/none.py:f"), "kernels.methods.new.feature_map: methods/none.py does"),
        (with_map("methods/maps.py:f"), "new.feature_map: AttributeError"),
        (with_map("methods/maps.py"), "new.feature_map: methods/maps.py is not methods/file.py"),
        (with_map("methods/maps.py:NUMBER"), "new.feature_map: it is a int"),
        (with_map("methods/maps.py:build_list"), "new.feature_map: it returns a list"),
        (with_map("methods/broken.py:f"), "new.feature_map: ZeroDivisionError"),
        (with_map("methods/bad.qpy"), "new.feature_map: "),
        (with_map("methods/../maps.py:f"), "must be in methods/: DVC tracks"),
        (with_map("maps:build_map"), "write it as methods/maps.py:build_map"),
        (with_map("methods/maps.py:build_map", reps=2), "unexpected keyword argument 'reps'"),
        (with_map("methods/maps.py:build_with_typo"), "new.feature_map: NameError"),
        (with_map("methods/maps.py:build_with_reset"), "new.feature_map: "),
        (with_map("qiskit.circuit.library:efficient_su2"), "new.feature_map: feature_map has"),
        (with_map("methods/maps.py:build_map", weights={"w": 1.0}), "new.feature_map: weights"),
        (with_method(model="swap", weights={"w": 1.0}), "new.weights: the default feature map"),
        (with_method(model="sklearn.svm:SVC"), "new.model: sklearn.svm:SVC needs labels"),
        (
            with_method(model="sklearn.svm:OneClassSVM", sweep={"nu": [0.1, 2]}),
            "new.sweep: The 'nu'",
        ),
        (
            {"quick.adaptation.kernels": {"k": {"model": "swap", "backend": "ibm_fez"}}},
            "kernels.k.backend: choose aer",
        ),
        (with_method(model="svm"), "new.model: choose from inversion"),
        (with_method(model="no_such_package:Model"), "new.model: ModuleNotFoundError"),
        (with_method(model=LOF), "new.model: " + LOF + " has neither decision_function"),
        (with_method(model=LOF, arguments={"novel": True}), "unexpected keyword argument 'novel'"),
        (with_method(model="swap", control="rfb"), "kernels.methods.new.control: choose from"),
        (with_method(model="swap", sweep={"scal": [1]}), "new.sweep: model swap takes no scal"),
        (with_method(model="swap", sweep={"shots": [0]}), "new.sweep: shots: Input should be"),
        (with_method(model="swap", sweep={"model": ["rbf"]}), "model cannot be swept"),
        (with_method(model="neighbours", arguments={"k": 3}), "model neighbours takes no k"),
        (
            with_method(model="swap", sweep={"reps": [1, 2]}, control="isolation_forest"),
            "new has 2 candidates and isolation_forest has 1",
        ),
        (
            {"kernels.methods.rbf.label": "A", "kernels.methods.swap.label": "A"},
            "rbf.label: swap has",
        ),
        ({"table.metric": "r2"}, "table.metric: r2 is a metric for regression"),
        ({"table.preprocess": "scale"}, "table.preprocess: choose from none"),
        (with_method(model="swap", simulator="cpu"), "new.simulator: choose from auto"),
        ({"kernels.methods.vs_rbf_max": {"model": "rbf"}}, "the results of vs_rbf have this name"),
        (
            {"table.others": {"a": {"path": "data/raw/mnist_8x8.csv", "label": "y"}}},
            "table.others.a.path: data/raw/mnist_8x8.csv must be in data/own/",
        ),
        ({"table.others": {"a": {"path": "data/own/a.csv", "label": "y"}}}, "does not exist"),
        ({"paper.benchmark.datasets": ["iris"]}, "paper.benchmark.datasets.0: choose from"),
        ({"quick.adaptation.kernels": {"k": {"model": "neighbours"}}}, "kernels.k.model: choose"),
        ({"quick.adaptation.methods": {"tca": {"model": "qklab:TCA"}}}, "tca: this name is built"),
    ],
)
def test_open_study_names_invalid_key(directory, changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        qklab.study.open_study(root=directory.set(changes).root)


def test_open_study_accepts_map_of_one_width(directory):
    directory.set({"quick.anomaly.features": [28]})
    assert (
        "new"
        in directory.set(with_map("methods/maps.py:build_wide_map")).study.params.kernels.methods
    )


def test_open_study_parses_as_dvc_does(study_directory):
    path = study_directory.root / "params.yaml"
    text = path.read_text().replace("nu: 0.1", "nu: 1e-3").replace("label: Class", "label: no")
    path.write_text("\ufeff" + text, newline="\r\n")
    params = study_directory.study.params
    assert (params.train.nu, params.table.label) == (0.001, "no")
    path.write_text(text + "\nprofile: paper\n")
    with pytest.raises(ValueError, match="duplicate key"):
        qklab.study.open_study(root=study_directory.root)


@pytest.mark.parametrize("version", [1, 2])
def test_open_study_reads_released_formats_unchanged(study_directory, version):
    path = shutil.copy(
        ROOT / f"tests/fixtures/params-v{version}.yaml", study_directory.root / "params.yaml"
    )
    study = study_directory.study
    assert study.params.model_dump(exclude_unset=True) == YAML(typ="safe").load(path)
    assert study.is_enabled("anomaly") and study.is_enabled("training") == (version == 2)
    assert not study.is_enabled("supervised")


def test_reference_follows_edit_to_imported_file(directory):
    def get_gates():
        reference = directory.study.params.kernels.methods["new"].reference
        return dict(reference.load()(1).count_ops())

    directory.set(with_map("methods/maps.py:build_map"))
    assert get_gates() == {"ry": 1}
    (directory.root / "methods/helpers.py").write_text("GATE = 'rx'")
    assert get_gates() == {"rx": 1}


@pytest.mark.parametrize("reference", ["mylab:build_map", "methods/outer.py:build_map"])
def test_open_study_refuses_code_that_dvc_cannot_track(directory, tmp_path, monkeypatch, reference):
    (tmp_path / "mylab.py").write_text("from qklab import iqp_map as build_map")
    (directory.root / "methods/outer.py").write_text("from mylab import build_map")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="would not notice an edit to the module mylab"):
        qklab.study.open_study(root=directory.set(with_map(reference)).root)


def test_feature_map_loads_from_openqasm(directory):
    source = 'OPENQASM 3; include "stdgates.inc"; input float[64] a; qubit[1] q; ry(a) q[0];'
    (directory.root / "methods/map.qasm").write_text(source)
    method = directory.set(with_map("methods/map.qasm")).study.params.kernels.methods["new"]
    rows = np.array([[0.0], [2.0]])
    assert qklab.study.build_kernel(method, rows)(rows)[0, 1] == pytest.approx(np.cos(1) ** 2)


def test_reference_loads_on_worker_without_files(directory, tmp_path):
    directory.set(with_map("methods/maps.py:build_map", sweep={"scale": [1, 2]}))
    payload = pickle.dumps(directory.study.params.kernels.methods["new"])
    shutil.rmtree(directory.root / "methods")
    script = (
        "import pickle, sys; method = pickle.load(sys.stdin.buffer).list_candidates()[1][1];"
        "print(method.scale, method.reference.load()(3).num_qubits)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=payload, cwd=tmp_path)
    assert output.split() == [b"2.0", b"3"]


def test_list_entries_gives_control_as_many_candidates(study_directory):
    methods = {
        "rbf": {"model": "rbf"},
        "plain": {"model": "swap"},
        "swept": {"model": "swap", "sweep": {"scale": [1, 2], "reps": [1, 2, 3]}},
        "learned": {"model": "swap", "trained": True},
    }
    configured = study_directory.set({"kernels.methods": methods}).study.params.kernels.methods
    entries = {entry.name: entry for entry in list_entries(configured)}
    assert entries["swept_surrogate"].method.candidate_count == 6
    assert entries["learned_unentangled"].method.trained
    paired = [entries[entries[name].control_runs].method for name in list(methods)[1:]]
    assert [(m.candidate_count, m.trained) for m in paired] == [(1, False), (6, False), (1, True)]
    assert 1 in paired[1].sweep["bandwidth"]


def test_study_api_is_documented_and_covers_notebooks():
    page = (ROOT / "docs/study.md").read_text("utf-8")
    for name in qklab.study.__all__:
        assert f"`{name}" in page and getattr(qklab.study, name).__doc__
    for path in (ROOT / "notebooks").glob("*.ipynb"):
        assert "qklab.study." not in path.read_text("utf-8"), path.name
