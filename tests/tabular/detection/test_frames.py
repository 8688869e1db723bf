import numpy as np
import pandas as pd
import pytest

from qklab import AnomalyDetector


def create_orders(row_count=1000, seed=0, start="2024-01-01"):
    """`currency` follows `city`, and orders arrive on working days between 09:00 and 17:00."""
    rng = np.random.default_rng(seed)
    cities = rng.integers(5, size=row_count)
    days = pd.bdate_range(start, periods=60)[rng.integers(60, size=row_count)]
    return pd.DataFrame(
        {
            "amount": rng.normal(100, 10, row_count),
            "weight": rng.normal(5, 1, row_count),
            "city": np.array(list("ABCDE"))[cities],
            "currency": pd.Categorical(np.array(list("vwxyz"))[cities]),
            "channel": rng.choice(list("pqrstuv"), row_count),
            "is_gift": rng.random(row_count) < 0.3,
            "order": [f"order {seed}-{index}" for index in range(row_count)],
            "time": days + pd.to_timedelta(rng.uniform(9, 17, row_count), "h"),
        }
    )


def fit_detector(frame, **options):
    return AnomalyDetector(random_state=0, **options).fit(frame)


def plant_combination(frame):
    frame.loc[:4, ["city", "currency"]] = ["A", "z"]
    return {"city", "currency"}


def plant_hour(frame):
    frame.loc[:4, "time"] = frame["time"][:5].dt.normalize() + pd.Timedelta(hours=3)
    return {"time"}


def plant_weekday(frame):
    frame.loc[:4, "time"] = pd.Timestamp("2024-02-04 12:00")
    return {"time"}


def plant_level(frame):
    frame.loc[:4, "channel"] = "fax"
    return {"channel"}


def plant_parity(frame):
    frame["is_paid"] = np.arange(len(frame)) % 2 == 0
    frame["is_sent"] = (frame["is_paid"] ^ frame["is_gift"]) ^ (frame.index < 5)
    return {"is_gift", "is_paid", "is_sent"}


def plant_number_for_category(frame):
    frame["amount"] += 200 * frame["is_gift"]
    frame.loc[:4, ["amount", "is_gift"]] = [300, False]
    return {"amount", "is_gift"}


def plant_number(frame):
    frame.loc[:4, "weight"] = [12, -2, 14, -4, 16]
    return {"weight"}


@pytest.mark.parametrize("novelty", [False, True])
@pytest.mark.parametrize(
    "plant",
    [
        plant_combination,
        plant_hour,
        plant_weekday,
        plant_level,
        plant_parity,
        plant_number_for_category,
        plant_number,
    ],
)
def test_planted_rows_rank_first_with_their_reason(plant, novelty):
    frame = create_orders()
    expected_columns = plant(frame)
    detector = fit_detector(frame, novelty=novelty)
    assert set(detector.score_samples(frame).argsort()[:10]) >= set(range(5))
    fractions = pd.DataFrame(detector.explain(frame[:5]), columns=frame.columns)
    assert (fractions[list(expected_columns)].sum(axis=1) > 0.7).all()
    for reason in detector.describe_reasons(frame[:5]):
        assert reason.split(" = ")[0] in expected_columns


def test_describe_reasons_gives_values_and_medians():
    frame = create_orders()
    detector, rows = fit_detector(frame), frame[:2].copy()
    rows[["amount", "weight"]] = [[100, 5], [900, 5]]
    rows.loc[0, "time"] = pd.Timestamp("2030-01-01 03:12")
    assert detector.describe_reasons(rows) == [
        "time = Tue 03:12 100%",
        f"amount = 900 (median {frame['amount'].median():.4g}) 100%",
    ]
    assert detector.column_kinds_ == ["number"] * 2 + ["category"] * 5 + ["datetime"]


def test_later_dates_and_new_identifiers_are_normal():
    detector = fit_detector(create_orders(), novelty=True)
    assert np.mean(detector.predict(create_orders(seed=1, start="2031-06-02")) == -1) < 0.08


@pytest.mark.parametrize(
    "convert",
    [
        lambda times: times.dt.to_period("min"),
        lambda times: times.dt.tz_localize("dateutil/Asia/Tokyo"),
        lambda times: [t.tz_localize(f"+0{i % 2}:00") for i, t in enumerate(times)],
    ],
)
def test_periods_and_utc_offsets_give_local_time(convert):
    frame = create_orders(200)
    plant_hour(frame)
    converted = frame.assign(time=convert(frame["time"]))
    expected = fit_detector(frame).score_samples(frame)
    np.testing.assert_array_equal(fit_detector(converted).score_samples(converted), expected)


def test_period_longer_than_training_span_is_ignored():
    frame = create_orders()[["amount"]]
    frame["time"] = pd.date_range("2024-01-01", periods=1000, freq="5min")
    later = frame.assign(time=frame["time"] + pd.Timedelta(days=4))
    assert np.mean(fit_detector(frame).predict(later) == -1) <= 0.05


def test_scores_ignore_storage_types_and_time_zone():
    frame = create_orders(300).assign(floor=pd.Categorical(np.arange(300) % 3))
    frame["time"] = frame["time"].dt.tz_localize("Asia/Tokyo")
    detector = fit_detector(frame)
    converted = frame.astype({"amount": "Float64", "city": "category", "is_gift": "boolean"})
    converted = converted.astype({"weight": object, "currency": object, "floor": float})
    converted["time"] = converted["time"].dt.tz_convert("UTC")
    np.testing.assert_array_equal(detector.score_samples(converted), detector.score_samples(frame))


def test_missing_values_are_neither_anomalies_nor_reasons():
    frame, rng = create_orders(), np.random.default_rng(1)
    frame["amount"] += 500 * (frame.index % 2)
    frame["price"] = 2 * frame["amount"] + rng.normal(size=1000)
    frame["empty"] = np.nan
    frame.loc[0, "weight"] = 30
    is_flagged_if_complete = fit_detector(frame).predict(frame) == -1
    frame = frame.mask((rng.random(frame.shape) < 0.03) & (frame.index > 0)[:, None])
    frame.loc[0, ["weight", "amount", "city"]] = [30, np.nan, None]
    detector = fit_detector(frame)
    is_flagged = detector.predict(frame) == -1
    is_incomplete = frame[["amount", "price", "city", "time"]].isna().any(axis=1)
    assert (is_flagged & ~is_flagged_if_complete)[is_incomplete].mean() < 0.03
    assert is_flagged[0] and detector.describe_reasons(frame[:1])[0].startswith("weight = 30")
    new_rows = frame.assign(weight=frame["weight"].round())[:100]
    separately = [detector.score_samples(new_rows[i : i + 10]) for i in range(0, 100, 10)]
    np.testing.assert_allclose(np.hstack(separately), detector.score_samples(new_rows), atol=1e-9)


@pytest.mark.parametrize("dtype", [object, "time64[us][pyarrow]"])
def test_time_of_day_column_gives_hour(dtype):
    frame = create_orders()
    plant_hour(frame)
    frame.loc[9, "time"] = pd.NaT
    frame["time"] = frame["time"].dt.floor("s").dt.time.replace({pd.NaT: None}).astype(dtype)
    detector = fit_detector(frame)
    assert (detector.predict(frame[:5]) == -1).all()
    assert detector.describe_reasons(frame[:1])[0].startswith("time = 03:00")


def test_categorical_datetimes_score_as_datetimes():
    frames = [create_orders(), create_orders(200, 1, "2025-01-06")]
    expected = fit_detector(frames[0]).score_samples(frames[1])
    training, later = (frame.astype({"time": "category"}) for frame in frames)
    np.testing.assert_array_equal(fit_detector(training).score_samples(later), expected)


def test_fit_names_column_of_lists():
    with pytest.raises(ValueError, match="'tags' must hold scalars"):
        fit_detector(pd.DataFrame({"tags": [[1], [2]] * 10}))


def test_frame_without_numbers_flags_only_rare_rows():
    frame = create_orders().drop(columns=["amount", "weight"])
    plant_combination(frame)
    detector = fit_detector(frame)
    assert set(detector.score_samples(frame).argsort()[:5]) == set(range(5))
    assert 5 <= np.sum(detector.predict(frame) == -1) <= 50
    np.testing.assert_allclose(detector.explain(frame).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(amount="many"), "'amount' must hold real numbers"),
        (lambda frame: frame.assign(amount=np.inf), "'amount' contains infinity"),
        (lambda frame: frame.assign(time=5), "'time' must hold datetimes"),
        (lambda frame: frame.iloc[:, ::-1], "same order"),
        (lambda frame: frame[:0], "shape"),
    ],
)
def test_predict_names_invalid_column(change, message):
    frame = create_orders(50)
    with pytest.raises(ValueError, match=message):
        fit_detector(frame).predict(change(frame))
