import re

import numpy as np
import pandas as pd
import pytest

from qklab.reporting.tables import format_html, format_p_value, write_csv_and_latex
from qklab.reporting.text import escape_html, escape_latex

COLUMNS = ["ap", "ap_low", "ap_high"]


def format_latex(rows, directory):
    write_csv_and_latex(rows, directory / "table")
    return (directory / "table.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        ((0.38123, 0.33123, 0.43123), "0.38 [0.33, 0.43]"),
        ((-0.0004, -0.0204, 0.0196), "0.000 [−0.020, 0.020]"),
        ((1234.5, 1200.1, 1268.9), "1,234 [1,200, 1,269]"),
        ((1.01e17, 6.1e16, 1.67e17), "1.0e17 [6.1e16, 1.7e17]"),
        ((0.5, np.nan, np.nan), "0.500"),
    ],
)
def test_digits_follow_interval(estimate, expected):
    assert f">{expected}<" in format_html(pd.DataFrame([estimate], columns=COLUMNS), "name")


@pytest.mark.parametrize("value", [0.04986, 0.0499999, 0.05, 0.05004, 0.0495, 0.001])
def test_p_value_stays_on_its_side_of_the_level(value):
    assert (float(format_p_value(value)) < 0.05) == (value < 0.05)
    assert float(format_p_value(value)) == pytest.approx(value, abs=5e-4)


def test_latex_aligns_decimal_points(tmp_path):
    rng = np.random.default_rng(0)
    means, widths = rng.normal(size=30) * 10 ** rng.uniform(-2, 2, 30), 10 ** rng.uniform(-3, 1, 30)
    rows = pd.DataFrame(
        {"method": "x", "ap": means, "ap_low": means - widths, "ap_high": means + widths}
    )
    cells = re.findall(r"^x & (.*) \\\\$", format_latex(rows, tmp_path), re.MULTILINE)
    # With phantoms counted, every cell has the same characters between its decimal points.
    texts = (re.sub(r"\d", "0", re.sub(r"\\phantom|[{}]", "", cell)) for cell in cells)
    shapes = {tuple("".join(sorted(part)) for part in text.split(".")) for text in texts}
    assert (len(cells), len(shapes)) == (30, 1)
    visible = [re.sub(r"\\phantom{.*?}|\$", "", cell).split()[0] for cell in cells]
    np.testing.assert_allclose(np.array(visible, float), means, atol=0.01)


def test_user_text_is_escaped(tmp_path):
    rows = pd.DataFrame({"<b>": [r"[a] <script>\input{x} 5% & y_1"], "c": ["*\nd"]})
    html, latex = format_html(rows, "name"), format_latex(rows, tmp_path)
    assert "&lt;script&gt;" in html
    assert "<b>" not in html
    assert r"{\textbackslash}input\{x\} 5\% \& y\_1 & {}* d \\" in latex
    assert "\n{}[a]" in latex


def test_formula_in_label_is_typeset():
    assert escape_latex(r"$\chi^2$ & co") == r"$\chi^2$ \& co"
    assert "<msup><mi>χ</mi><mn>2</mn></msup>" in escape_html(r"$\chi^2$")
    assert "<img" not in escape_html("$<img src=x>$")


@pytest.mark.parametrize(
    "text",
    [
        r"$\input{x}$",
        r"$\text{\input x}$",
        r"$\href{x}{y}$",
        r"$\frac{$",
        "$5 to $10",
        "$a%$",
        "$a&b$",
        "$a#$",
    ],
)
def test_other_text_between_dollars_is_not_a_formula(text):
    assert "$" not in escape_latex(text).replace(r"\$", "")
    assert "<math" not in escape_html(text)


def test_csv_has_a_column_for_each_bound(tmp_path):
    write_csv_and_latex(
        pd.DataFrame([[2, 1, 3], [np.nan] * 3], columns=COLUMNS), tmp_path / "table"
    )
    table = pd.read_csv(tmp_path / "table.csv")
    assert list(table) == ["AP", "AP low", "AP high"]
    np.testing.assert_array_equal(table, [[2, 1, 3], [np.nan] * 3])
