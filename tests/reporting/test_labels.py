import pandas as pd
import pytest

from qklab.reporting.labels import MethodStyles


def create_styles(*rows):
    return MethodStyles(pd.DataFrame(rows, columns=["method", "base", "label", "is_own"]))


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("map_tuned5", "My map, best of 5"),
        ("map_max", "map_max"),
        ("design", "design"),
        ("swap_unmitigated_max", "Raw, max"),
        ("rbf_pca6", "RBF, 6 components"),
        ("vs_rbf_mean", "Subsampling, RBF"),
        ("vs_randomized_unmitigated_max", "Subsampling, randomized, unmitigated, max"),
    ],
)
def test_label_names_base_and_variant(method, expected):
    styles = create_styles(
        ("map", "map", "My map", True),
        ("map_tuned5", "map", None, True),
        ("map_max", "map_max", None, True),
        ("design", "design", None, True),
        ("swap_unmitigated_max", "swap_unmitigated", "Raw", False),
    )
    assert styles(method).label == expected


def test_user_colours_are_distinct_and_equal_across_studies():
    own = [(name, name, None, True) for name in ("chain", "lof", "a", "b", "c", "d")]
    anomaly, benchmark = create_styles(("e", "e", None, False), *own), create_styles(*own)
    assert len({anomaly(name).colour for name in ("e", *(row[0] for row in own))}) == 7
    assert all(anomaly(row[0]) == benchmark(row[0]) for row in own)
