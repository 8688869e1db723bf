"""A table as CSV, LaTeX and HTML. A column's bounds are in `<column>_low` and `<column>_high`."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd

from qklab.reporting.labels import get_title
from qklab.reporting.results import BOUNDS
from qklab.reporting.text import escape_html, escape_latex
from qklab.study.results import write_table, write_text
from qklab.study.statistics import SIGNIFICANCE_LEVEL

_SIGN_PAD, _DIGIT_PAD = "\N{EN SPACE}", "\N{FIGURE SPACE}"
_LATEX_NUMBER = str.maketrans({_SIGN_PAD: r"\phantom{$-$}", _DIGIT_PAD: r"\phantom{0}", "−": "$-$"})


def format_p_value(value: float) -> str:
    """Use three decimals, or as many as keep `value` on its side of the significance level.

    Examples
    --------
    >>> [format_p_value(value) for value in (0.04986, 0.0502, 0.0004)]
    ['0.0499', '0.050', '<0.001']
    """
    texts = (f"{value:.{decimals}f}" for decimals in range(3, 20))
    text = next(t for t in texts if (float(t) < SIGNIFICANCE_LEVEL) == (value < SIGNIFICANCE_LEVEL))
    return "" if math.isnan(value) else "<0.001" if value < 0.001 else text


def _format_numbers(values: pd.DataFrame) -> pd.Series:
    """Format a column and its bounds, if any.

    An interval's half-width gets one significant digit, or two if the first is 1 or 2. The column
    takes the decimals of its narrowest interval, but at most one more than its median interval's.
    """
    half_widths = (values.iloc[:, -1] - values.iloc[:, 1 % values.shape[1]]) / 2
    counts = np.ceil(-np.log10(half_widths[half_widths > 1e-9] / 3)).clip(0, 5)
    decimals = int(min(counts.max(), counts.median() + 1)) if len(counts) else 3
    is_integer = pd.api.types.is_integer_dtype(values.iloc[:, 0])

    def format_number(value: float) -> str:
        if not is_integer and (
            abs(value) >= 1e6 or (values.shape[1] == 1 and 0 < abs(value) < 1e-3)
        ):
            return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.1e}").replace("-", "−")
        return f"{value:z,.{0 if is_integer else decimals}f}".replace("-", "−")

    def pad_numbers(texts: pd.Series) -> pd.Series:
        """Give the texts one width, so that their decimal points align."""
        is_negative, digit_counts = texts.str.startswith("−"), texts.str.count(r"\d")
        signs = np.where(is_negative | ~is_negative.any(), "", _SIGN_PAD)
        return (digit_counts.max() - digit_counts).map(lambda n: _DIGIT_PAD * n) + signs + texts

    mean, *bounds = (pad_numbers(column.map(format_number)) for _, column in values.items())
    if bounds:
        mean = mean.where(
            values.iloc[:, 1].isna(), mean + " [" + bounds[0] + ", " + bounds[1] + "]"
        )
    return mean.where(values.iloc[:, 0].notna(), "")


def format_table(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the cells as text under their titles, and the titles of the numeric columns."""
    cells = rows.drop(columns=rows.filter(regex="_(low|high)$").columns)
    numeric = list(cells.select_dtypes("number"))
    texts = {name: _format_numbers(rows.filter([name + b for b in BOUNDS])) for name in numeric}
    cells = cells.assign(**texts).fillna("").astype(str)
    if "p_value" in rows:
        cells["p_value"] = rows["p_value"].map(format_p_value)
    return cells.rename(columns=get_title), list(map(get_title, numeric))


def write_csv_and_latex(rows: pd.DataFrame, stem: Path) -> None:
    """Write `stem` as CSV, and as a LaTeX `tabular` that needs `booktabs`."""
    titles = {name + b: get_title(name) + b.replace("_", " ") for name in rows for b in BOUNDS[1:]}
    write_table(
        rows.rename(columns=lambda n: titles.get(n, get_title(n))), stem.with_suffix(".csv")
    )
    cells, numeric = format_table(rows)
    styler = cells.style.hide().format(escape_latex).format_index(escape_latex, axis="columns")
    styler.format(lambda text: text.translate(_LATEX_NUMBER).replace("<", "$<$"), numeric)
    layout = (
        "r" if n in numeric else "l" if c.str.len().max() < 45 else "p{4cm}"
        for n, c in cells.items()
    )
    write_text(
        styler.to_latex(column_format="".join(layout), hrules=True), stem.with_suffix(".tex")
    )


def format_html(rows: pd.DataFrame, name: str) -> str:
    """Return a scrollable table. A row's verdict comes first, with the id `<name>-<index>`."""
    cells, numeric = format_table(rows)
    cells = cells.map(escape_html)
    cells[numeric] = cells[numeric].map('<span class="number">{}</span>'.format)
    if "Verdict" in cells:
        verdicts = cells.pop("Verdict").items()
        cells.insert(0, "Verdict", [f'<b id="{name}-{i}" title="{v}">{v}</b>' for i, v in verdicts])
    styler = cells.style.hide()
    table = styler.format_index(escape_html, axis="columns").to_html(exclude_styles=True)
    return f'<div class="scroll" tabindex="0">{table}</div>'
