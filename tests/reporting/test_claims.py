import numpy as np
import pandas as pd
import pytest


def get_verdicts(study, name, claim):
    study.render_report(name)
    rows = study.read("tables/claims")
    rows = rows[rows["Claim"].str.contains(claim)]
    return dict(zip(rows["Data set"], rows["Verdict"], strict=True))


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ([(0.1, 0.2), (1, 2)], "holds"),
        ([(0.1, 0.2), (-0.1, 2)], "not shown"),
        ([(0, 0)], "not shown"),
        ([(0.1, 0.2), (np.nan, np.nan)], "not measured"),
        ([(0.1, 0.2), (-0.1, 2), (np.nan, np.nan), (-2, -1)], "does not hold"),
    ],
)
def test_verdict_is_least_favourable_outcome(study, intervals, expected):
    _, variables = study.run("50_report", lambda source, _: "def measure(" in source)
    measure, judge_claim = variables["measure"], variables["judge_claim"]
    context = measure("context", (-9, -10, -8))
    above = [measure("", (low, low, high), above=0) for low, high in intervals]
    below = [measure("", (-low, -high, -low), below=0) for low, high in intervals]
    assert judge_claim([context, *above]) == judge_claim([context, *below]) == expected


@pytest.mark.parametrize(
    ("circuits", "expected"),
    [
        ("n_train", "holds"),
        ("n_train ** (1 + 1 * (ensemble == 'single'))", "does not hold"),
        ("n_train ** (1 + 0.5 * (seed % 2))", "not shown"),
    ],
)
def test_linear_cost_verdict_follows_circuit_counts(study, circuits, expected):
    study.change(
        "anomaly/timings", lambda t: t.assign(train_circuits=t.eval(circuits, engine="python"))
    )
    assert get_verdicts(study, "anomaly", "linear")["creditcard"] == expected


def test_speedup_verdict_is_not_pooled(study):
    def set_costs(costs):
        exponent = np.where(costs["dataset"] == "moons", 0.1, 3)
        return costs.assign(qsvm_preparations=costs["rows"].astype(float) ** exponent)

    study.change("adaptation/cost", set_costs)
    verdicts = get_verdicts(study, "adaptation", "quantum SVM")
    assert verdicts.pop("Moons → rotated moons") == "holds"
    assert set(verdicts.values()) == {"does not hold"}


def test_speedup_fails_for_slow_growth_at_higher_cost(study):
    study.change("adaptation/cost", lambda costs: costs.assign(qsvm_preparations=1e9))
    assert set(get_verdicts(study, "adaptation", "quantum SVM").values()) == {"does not hold"}


def test_device_bill_verdict_ignores_simulator_time(study):
    def set_costs(timings):
        factor = np.where(timings["ensemble"] == "rotated", 2, 1)
        return timings.assign(train_circuits=factor, train_shots=factor, train_seconds=1 / factor)

    study.change("anomaly/timings", set_costs)
    assert get_verdicts(study, "anomaly", "device bills")["creditcard"] == "does not hold"
    assert get_verdicts(study, "anomaly", "on the simulator")["creditcard"] == "holds"


def test_score_claim_takes_stored_interval(study):
    def set_bounds(rows):
        low = pd.Series(np.where(rows["dataset"] == "creditcard", 0.01, -0.01), rows.index)
        return rows.assign(low=low, difference=0.02, high=0.03)

    study.change("anomaly/contrasts", set_bounds)
    expected = {"creditcard": "holds", "synthetic": "not shown"}
    assert get_verdicts(study, "anomaly", "raises average precision") == expected


def test_one_seed_is_not_measured(study):
    study.change("noise/spread", lambda runs: runs[runs["seed"] == 0])
    assert get_verdicts(study, "noise", "variance") == {"creditcard": "not measured"}


def test_claim_without_its_methods_is_omitted(study):
    study.change("anomaly/contrasts", lambda rows: rows[:0])
    assert get_verdicts(study, "anomaly", "raises average precision") == {}


def test_noise_claims_name_their_own_table(study):
    study.change("noise/cost", lambda rows: rows.assign(dataset="other"))
    assert get_verdicts(study, "noise", "variance").keys() == {"other"}
