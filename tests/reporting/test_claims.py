import json

import numpy as np
import pytest

from qklab.reporting.claims import (
    FAILS,
    HOLDS,
    NOT_MEASURED,
    NOT_SHOWN,
    Finding,
    Measurement,
    evaluate_claims,
)
from qklab.reporting.results import Estimate


def get_verdicts(results, claim):
    return {f.dataset: f.verdict for f in evaluate_claims(results.open()) if claim in f.claim}


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ([(0.1, 0.2), (1, 2)], HOLDS),
        ([(0.1, 0.2), (-0.1, 2)], NOT_SHOWN),
        ([(0, 0)], NOT_SHOWN),
        ([(0.1, 0.2), (np.nan, np.nan)], NOT_MEASURED),
        ([(0.1, 0.2), (-0.1, 2), (np.nan, np.nan), (-2, -1)], FAILS),
    ],
)
def test_verdict_is_least_favourable_outcome(intervals, expected):
    context = Measurement("context", Estimate(-9, -10, -8))
    above = [Measurement("", Estimate(low, low, high), above=0) for low, high in intervals]
    below = [Measurement("", Estimate(-low, -high, -low), below=0) for low, high in intervals]
    assert Finding("", "", [context, *above]).verdict == expected
    assert Finding("", "", [context, *below]).verdict == expected


@pytest.mark.parametrize(
    ("circuits", "expected"),
    [
        ("n_train", HOLDS),
        ("n_train ** (1 + 1 * (ensemble == 'single'))", FAILS),
        ("n_train ** (1 + 0.5 * (seed % 2))", NOT_SHOWN),
    ],
)
def test_linear_cost_verdict_follows_circuit_counts(results, circuits, expected):
    results.change(
        "anomaly/timings", lambda t: t.assign(train_circuits=t.eval(circuits, engine="python"))
    )
    assert get_verdicts(results, "linear")["creditcard"] == expected


def test_speedup_verdict_is_not_pooled(results):
    def set_costs(costs):
        exponent = np.where(costs["dataset"] == "moons", 0.1, 3)
        return costs.assign(qsvm_preparations=costs["rows"].astype(float) ** exponent)

    results.change("adaptation/cost", set_costs)
    verdicts = get_verdicts(results, "quantum SVM")
    assert verdicts.pop("Moons → rotated moons") == HOLDS
    assert set(verdicts.values()) == {FAILS}


def test_speedup_fails_for_slow_growth_at_higher_cost(results):
    results.change("adaptation/cost", lambda c: c.assign(qsvm_preparations=1e9))
    assert set(get_verdicts(results, "quantum SVM").values()) == {FAILS}


def test_device_bill_verdict_ignores_simulator_time(results):
    def set_costs(timings):
        factor = np.where(timings["ensemble"] == "rotated", 2, 1)
        return timings.assign(train_circuits=factor, train_shots=factor, train_seconds=1 / factor)

    results.change("anomaly/timings", set_costs)
    assert get_verdicts(results, "device bills")["creditcard"] == FAILS
    assert get_verdicts(results, "on the simulator")["creditcard"] == HOLDS


def test_one_seed_is_not_measured(results):
    results.change("noise/spread", lambda runs: runs[runs["seed"] == 0])
    assert get_verdicts(results, "variance") == {"creditcard": NOT_MEASURED}


def test_claim_without_its_methods_is_omitted(results):
    results.change("anomaly/runs", lambda r: r[r["method"] != "randomized_unmitigated"])
    assert get_verdicts(results, "raises average precision") == {}


def test_noise_claims_on_another_table_are_omitted(results):
    path = results.directory / "noise/provenance.json"
    assert get_verdicts(results, "variance")
    path.write_text(json.dumps({"data_sha256": {"other.csv": "0"}}))
    assert not get_verdicts(results, "variance")
    assert "other" not in {finding.dataset for finding in evaluate_claims(results.open())}
