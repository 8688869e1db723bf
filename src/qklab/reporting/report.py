"""The report's parts as HTML, for its notebook."""

import json
from base64 import b64encode
from html import escape
from itertools import groupby
from pathlib import Path

from IPython.display import HTML

from qklab.reporting.claims import evaluate_claims, has_table_mismatch
from qklab.reporting.formats import format_html, format_verdict
from qklab.reporting.results import Results
from qklab.reporting.tables import tabulate_findings, write_tables

_MAX_OPEN_ROWS = 70


def _join_html(parts: list[str]) -> HTML | None:
    return HTML("\n".join(parts)) if parts else None


def embed_figure(path: Path) -> str:
    """Return an `img` element that holds the PNG file at `path`."""
    description = escape(f"{path.parents[1].name}: {path.stem}")
    content = b64encode(path.read_bytes()).decode()
    return f'<p><img alt="{description}" src="data:image/png;base64,{content}"></p>'


class Report:
    """Writes the tables of `results/<profile>`, which is `directory`, and renders its parts.

    Each method returns None when the results hold nothing for it, as for a study that is off.
    """

    def __init__(self, directory: Path) -> None:
        self._results = Results(directory)
        self._tables = write_tables(self._results)
        findings = evaluate_claims(self._results)
        self._findings = {claim: list(f) for claim, f in groupby(findings, lambda f: f.claim)}

    def render_verdicts(self) -> HTML | None:
        """Return each claim with its verdict on each data set."""
        rows = [
            f"<tr><td>{escape(claim)}</td><td>"
            + "<br>".join(f"{escape(f.dataset)}: {format_verdict(f.verdict)}" for f in findings)
            + "</td></tr>"
            for claim, findings in self._findings.items()
        ]
        header = '<table><tr><th>Claim</th><th style="min-width: 22rem">Verdict</th></tr>'
        parts = [header, *rows, "</table>"] if rows else []
        if has_table_mismatch(self._results):
            parts.append(
                "<p>The noise study ran on another <code>table.path</code> than the anomaly study, "
                "so its claims are left out. Run <code>dvc repro</code>.</p>"
            )
        return _join_html(parts)

    def render_evidence(self) -> HTML | None:
        """Return each claim's measurements, beside the thresholds that they must meet."""
        parts = []
        for claim, findings in self._findings.items():
            notes = dict.fromkeys(finding.note for finding in findings if finding.note)
            table = tabulate_findings(findings).drop(columns="Claim")
            table.loc[table["Data set"].duplicated(), ["Data set", "Verdict"]] = ""
            parts += [f"<h3>{escape(claim)}</h3>", *(f"<p>{escape(n)}</p>" for n in notes)]
            parts.append(format_html(table))
        return _join_html(parts)

    def render(self, *names: str) -> HTML | None:
        """Return tables, such as "anomaly_ap", and figures, such as "anomaly/sweep_*", in order."""
        parts: list[str] = []
        for name in names:
            study, _, pattern = name.partition("/")
            if pattern and self._results.has_study(study):
                paths = (self._results.directory / study / "figures").glob(f"{pattern}.png")
                parts += map(embed_figure, sorted(paths))
            elif (table := self._tables.get(name)) is not None:
                state = "open" if len(table) <= _MAX_OPEN_ROWS else ""
                summary = f"<summary>tables/{escape(name)}.csv, {len(table)} rows</summary>"
                parts.append(f"<details {state}>{summary}{format_html(table)}</details>")
        return _join_html(parts)

    def render_provenance(self, *studies: str) -> HTML | None:
        """Return the parameters, package versions and data checksums of `studies`."""
        return _join_html(
            [
                f"<details><summary>{escape(study)}: parameters, versions and data</summary><pre>"
                f"{escape(json.dumps(provenance, indent=1, ensure_ascii=False))}</pre></details>"
                for study in studies
                if (provenance := self._results.read_provenance(study))
            ]
        )
