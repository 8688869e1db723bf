"""The report's numbered figures and tables, for its notebook."""

from base64 import b64encode
from collections import defaultdict
from html import escape

import pandas as pd
from IPython.display import HTML, display

from qklab.reporting.labels import get_title
from qklab.reporting.results import BOUNDS, StudyResults, remove_files
from qklab.reporting.tables import format_html, write_csv_and_latex
from qklab.reporting.text import escape_html
from qklab.study import Study

_MAX_OPEN_ROWS = 30
_METHOD_COLUMNS = ["method", "kernel", "control"]
_GROUP_COLUMNS = ["labels", "classifier", "condition", "experiment", "metric", "scenario", "group"]


class Report:
    """Numbers the figures and tables of `study`, and writes the tables to `tables/`."""

    def __init__(self, study: Study) -> None:
        self.study, self._directory = study, study.get_results_path("tables")
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        self._saved_names: set[str] = set()

    def format_caption(self, kind: str, name: str, caption: str) -> str:
        number = self._numbers[kind].setdefault(name, len(self._numbers[kind]) + 1)
        return f"<b>{kind} {number}.</b> {escape_html(caption)}"

    def save_table(self, name: str, rows: pd.DataFrame) -> None:
        """Write `rows` as `tables/<name>.csv` and `.tex`."""
        write_csv_and_latex(rows, self._directory / name)
        self._saved_names.add(name)

    def show_table(self, name: str, rows: pd.DataFrame, caption: str) -> None:
        caption = self.format_caption("Table", name, caption)
        if name in self._saved_names:
            caption += f" <small>tables/{name}.csv, {len(rows)} rows</small>"
        state = "open" if len(rows) <= _MAX_OPEN_ROWS else ""
        table = format_html(rows, name)
        display(HTML(f'<details id="{name}" {state}><summary>{caption}</summary>{table}</details>'))

    def remove_stale(self) -> None:
        """Delete the tables that this instance has not saved."""
        self._directory.mkdir(parents=True, exist_ok=True)
        paths = [*self._directory.glob("*.csv"), *self._directory.glob("*.tex")]
        remove_files(paths, self._saved_names)


class Section(StudyResults):
    """The part of `report` that shows the study `name`."""

    def __init__(self, report: Report, name: str) -> None:
        super().__init__(report.study, name)
        self.report = report

    def label_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Replace the names of methods and groups by their labels."""
        labels = rows.filter(_METHOD_COLUMNS).map(lambda name: self.get_style(name).label)
        return rows.assign(**labels, **rows.filter(_GROUP_COLUMNS).map(get_title))

    def show_table(self, name: str, rows: pd.DataFrame, columns: list[str], caption: str) -> None:
        """Show and save `columns` of `rows`, each with its bounds if it has any."""
        if len(rows):
            rows = self.label_rows(rows.filter([c + bound for c in columns for bound in BOUNDS]))
            self.report.save_table(name, rows)
            self.report.show_table(name, rows, caption)

    def show_comparisons(
        self, name: str, rows: pd.DataFrame, keys: list[str], caption: str
    ) -> pd.DataFrame:
        """Show and save comparisons. Return them labelled, with each row's id in `anchor`."""
        rows = rows.assign(control=rows.get("control_runs"))
        columns = [*keys, "control", "seeds", "difference", "p_value", "verdict"]
        self.show_table(name, rows, columns, caption)
        return self.label_rows(rows).assign(anchor=[f"{name}-{index}" for index in rows.index])

    def show_figure(self, pattern: str, caption: str) -> None:
        """Show each saved figure whose name matches the glob `pattern`."""
        for path in sorted(self.directory.glob(f"figures/{pattern}.png")) if self else ():
            name, content = f"{self.name}-{path.stem}", b64encode(path.read_bytes()).decode()
            image = f'<img alt="{escape(name)}" src="data:image/png;base64,{content}">'
            text = self.report.format_caption("Figure", name, caption)
            body = f'<div class="scroll" tabindex="0">{image}</div><figcaption>{text}</figcaption>'
            display(HTML(f'<figure id="{escape(name)}">{body}</figure>'))

    def show_provenance(self) -> None:
        if self:
            text = escape((self.directory / "provenance.json").read_text("utf-8"))
            summary = "<summary>Parameters, package versions and data checksums</summary>"
            display(HTML(f"<details>{summary}<pre>{text}</pre></details>"))
