from types import SimpleNamespace

import pytest

from qklab.reporting.labels import MethodStyles


def create_styles(user_defined=(), **labels):
    methods = dict.fromkeys(user_defined) | labels
    return MethodStyles(
        {n: SimpleNamespace(label=t, reference=n in user_defined) for n, t in methods.items()}
    )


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
        ("removed_from_params", "removed_from_params"),
    ],
)
def test_label_names_base_and_variant(method, expected):
    styles = create_styles(["map", "map_max", "design"], map="My map", swap_unmitigated="Raw")
    assert styles(method).label == expected


def test_user_colors_are_distinct_and_shared_by_variants():
    names = ["chain", "lof", "a", "b", "c", "d", "e"]
    styles = create_styles(names)
    assert len({styles(name).color for name in names}) == 7
    assert styles("lof_tuned3").color == styles("lof").color


def test_label_of_another_method_is_refused():
    with pytest.raises(ValueError, match="rbf and mine both have label='RBF'"):
        create_styles(rbf=None, mine="RBF")
