import re

import numpy as np
import pandas as pd
import pytest
from qiskit.circuit.library import zz_feature_map
from sklearn.datasets import load_iris
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import qiskit_kernel

from qklab import study as api

STAGES = "supervised_prepare", "supervised_kernels", "supervised_train", "supervised"
SIZES = {"seeds": 1, "folds": 3, "inner_folds": 2, "train_fractions": [], "features": []}
RBF = {"model": "rbf", "gamma": 0.5, "sweep": {"C": [0.1, 10]}}
ZZ = {"model": "inversion", "feature_map": "qiskit.circuit.library:zz_feature_map", "reps": 1}
ZZ |= {"derived_controls": False, "sweep": {"C": [0.1, 10]}}


def create_table(row_count=48, seed=0):
    table = pd.DataFrame(
        np.random.default_rng(seed).normal(size=(row_count, 2)), columns=["b", "a"]
    )
    return table.assign(y=np.where(table["a"] + table["b"] ** 2 > 1, "yes", "no"))


def configure(directory, table, methods, test=None, sizes=None, **dataset):
    table.to_csv(directory.root / "data/own/t.csv", index=False)
    if test is not None:
        test.to_csv(directory.root / "data/own/test.csv", index=False)
        dataset["test_path"] = "data/own/test.csv"
    datasets = {"t": {"path": "data/own/t.csv", "label": "y"} | dataset}
    section = {"datasets": datasets, "methods": methods}
    return directory.set({"supervised": section, "quick.supervised": SIZES | (sizes or {})})


def run_study(*arguments, **keywords):
    return configure(*arguments, **keywords).run_stages(*STAGES)["tables"]


def test_nested_search_equals_scikit_learn(study_directory):
    X, y = load_iris(return_X_y=True)
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    tables = run_study(study_directory, table, {"rbf": RBF}, sizes={"seeds": 2})
    predictions = tables["predictions"].set_index(["seed", "row"])
    assert predictions["y_true"].sort_index().tolist() == y.tolist() * 2
    for fold in api.load_folds(study_directory.study):
        pipeline = make_pipeline(StandardScaler(), SVC(gamma=0.5))
        search = GridSearchCV(pipeline, {"svc__C": [0.1, 10]}, cv=PredefinedSplit(fold.inner))
        expected = search.fit(X[fold.train_indices], y[fold.train_indices]).predict(X[fold.indices])
        assert not set(fold.train_indices) & set(fold.indices)
        assert predictions.loc[fold.seed].loc[fold.indices, "y_score"].tolist() == expected.tolist()
        sweep = tables["sweeps"].query(f"seed == {fold.seed} and fold == {fold.fold}")
        assert sweep["validation_score"].tolist() == pytest.approx(
            search.cv_results_["mean_test_score"]
        )


def test_regression_on_test_file_equals_qiskit_and_kernel_ridge(study_directory):
    train, test = (create_table(30, seed).eval("y = 100 + sin(a)") for seed in (0, 1))
    methods = {
        "zz": ZZ | {"sweep": {"C": [10]}},
        "forest": {"model": "sklearn.tree:ExtraTreeClassifier"},
    }
    with pytest.raises(ValueError, match=r"supervised\.methods\.forest: it fits no data set"):
        run_study(study_directory, train, methods, test[["a", "y", "b"]], preprocess="none")
    tables = run_study(
        study_directory, train, {"zz": methods["zz"]}, test[["a", "y", "b"]], preprocess="none"
    )
    matrix = qiskit_kernel(zz_feature_map(2, 1), pd.concat([train, test])[["b", "a"]].to_numpy())
    mean = train["y"].mean()
    model = KernelRidge(alpha=0.1, kernel="precomputed").fit(matrix[:30, :30], train["y"] - mean)
    expected = model.predict(matrix[30:, :30]) + mean
    assert tables["predictions"]["row"].tolist() == list(range(30))
    assert tables["predictions"]["y_score"].tolist() == pytest.approx(expected)
    assert tables["scores"]["score"].item() == pytest.approx(r2_score(test["y"], expected))
    study = study_directory.study
    fitted = api.load_fitted_model(study, "zz", "supervised")
    assert fitted.predict(test[["b", "a"]].to_numpy()) == pytest.approx(expected)
    np.testing.assert_allclose(
        api.load_kernel_matrix(study, "zz", "supervised"), matrix[:30, :30], atol=1e-12
    )


def test_test_labels_change_no_prediction(study_directory):
    train, test = create_table(), create_table(20, seed=1)
    methods = {"zz": ZZ | {"trained": True}, "rbf": {"model": "rbf"}}
    first = run_study(study_directory, train, methods, test, metric="auroc")
    flipped = test.assign(y=test["y"].map({"yes": "no", "no": "yes"}))
    second = run_study(study_directory, train, methods, flipped, metric="auroc")
    assert first["predictions"]["y_score"].tolist() == second["predictions"]["y_score"].tolist()
    assert first["comparisons"]["control_runs"].tolist() == ["rbf_tuned2_trained"]
    assert first["scores"].set_index("method")["score"]["rbf"] > 0.9


def test_groups_stay_in_one_fold(study_directory):
    table = create_table(60).assign(patient=np.arange(60) // 3)
    tables = run_study(study_directory, table, {"rbf": RBF}, group="patient")
    assert tables["predictions"]["group"].nunique() == 20
    for fold in api.load_folds(study_directory.study):
        assert fold.train.shape[1] == 2
        assert not set(fold.train_indices // 3) & set(fold.indices // 3)
        assert (pd.Series(fold.inner).groupby(fold.train_indices // 3).nunique() == 1).all()


def test_measured_matrix_scores_as_its_kernel(study_directory):
    table = create_table()
    np.save(study_directory.root / "data/own/gram.npy", rbf_kernel(table[["a", "b"]], gamma=0.5))
    measured = {"model": "precomputed", "matrix": "data/own/gram.npy", "sweep": RBF["sweep"]}
    tables = run_study(study_directory, table, {"m": measured, "rbf": RBF}, preprocess="none")
    scores = tables["predictions"].pivot(index="row", columns="method", values="y_score")
    assert scores["m"].tolist() == scores["rbf"].tolist()
    assert tables["comparisons"]["difference"].item() == 0


def test_engineered_labels_win_and_shuffled_labels_do_not(study_directory):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(300, 6)), columns=list("abcdef")).eval("y = a > b")
    method = {"model": "inversion", "reps": 2, "scale": 0.6, "sweep": {"C": [1, 10]}}
    sizes = {"folds": 5, "train_fractions": [0.3], "features": [2]}
    tables = run_study(
        study_directory, table, {"iqp": method, "rbf": {"model": "rbf"}}, sizes=sizes
    )
    verdicts = tables["checks"].set_index("labels")["verdict"]
    assert verdicts.to_dict() == {"engineered": "better", "shuffled": "not shown"}
    assert tables["comparisons"]["verdict"].tolist() == ["worse"]
    assert tables["controls"]["candidates"].tolist() == [2, 2]
    assert tables["learning"].query("method == 'iqp'")["n_train"].tolist() == [240, 72]
    assert tables["qubits"].query("method == 'iqp'")["n_qubits"].tolist() == [6, 2]


def test_budget_covers_whole_stage_and_counts_replay(study_directory):
    method = {
        "model": "projected",
        "reps": 1,
        "shots": 10,
        "backend": "aer",
        "sweep": {"C": [1, 10]},
    }
    configure(study_directory, create_table(24), {"q": method}, preprocess="none")
    study_directory.set({"quick.anomaly.enabled": False, "shot_budget": 719})
    # Each of the 24 rows is measured in 3 bases, whichever folds and candidates use it.
    assert api.estimate_cost(study_directory.study)["shots"]["supervised_train: q"] == 720
    with pytest.raises(ValueError, match="needs 720 more shots"):
        study_directory.run_stages(*STAGES)
    assert study_directory.list_counts() == {}
    first = study_directory.set({"shot_budget": 720}).run_stages(*STAGES)["tables"]
    assert study_directory.run_stages(*STAGES)["tables"]["predictions"].equals(first["predictions"])


TABLE = create_table()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            TABLE.assign(y=["rare"] * 2 + ["a", "b"] * 23),
            {},
            "t.label: the class 'rare' has 2 rows",
        ),
        (TABLE.assign(y=TABLE["y"].mask(TABLE.index == 4)), {}, "row 6 has no label"),
        (TABLE, {"test": TABLE.drop(columns="a")}, "no column is named 'a'"),
        (TABLE, {"test": TABLE.eval("c = a * b")}, "has the columns ['c']"),
        (TABLE, {"metric": "r2"}, "t.metric: r2 is no metric for classification"),
        (TABLE.eval("y = a"), {"metric": "accuracy"}, "accuracy is no metric for regression"),
        (TABLE, {"metric": "acuracy"}, "supervised.datasets.t.metric: "),
        (TABLE.assign(y=list("abc") * 16), {"metric": "auroc"}, "auroc needs 2 classes, not 3"),
        (TABLE.assign(y=["fraud", "ok"] * 24), {"metric": "ap"}, "t.positive: ap needs one of"),
        (TABLE.assign(y=[3, 4, 5, 6] * 12), {}, "t.task: missing; the 4 labels from 3 to 6"),
        (TABLE, {"task": "regression"}, "t.task: regression needs labels that are"),
        (TABLE.assign(g=[1, 2] * 24), {"group": "g"}, "has 2 groups, too few for 3 folds"),
        (TABLE.assign(g=1), {"group": "g", "test": TABLE.assign(g=1)}, "rows of the group '1'"),
    ],
)
def test_bad_input_is_refused_before_any_work(study_directory, table, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        configure(study_directory, table, {"rbf": RBF}, **options).run_stages(STAGES[0])
    assert not (study_directory.root / "data/folds").exists()
