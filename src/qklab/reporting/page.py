"""Running the figure notebooks, and exporting the executed report as one self-contained page."""

import json
import re
from contextlib import chdir
from html import escape
from importlib.resources import read_text
from itertools import product
from pathlib import Path

import mistune

from qklab.reporting.text import convert_to_mathml
from qklab.study.config.files import read_yaml
from qklab.study.notebooks import run_notebook
from qklab.study.results import write_text
from qklab.utils.files import PathLike

_REPORT_NOTEBOOK = "notebooks/50_report.ipynb"


def _render_output(output: dict) -> str:
    """Streams are left out, because a warning shows this machine's paths."""
    data = {media_type: "".join(lines) for media_type, lines in output.get("data", {}).items()}
    if "image/png" in data:
        return f'<img alt="" src="data:image/png;base64,{data["image/png"]}">'
    return data.get("text/html") or (f"<pre>{escape(data['text/plain'])}</pre>" if data else "")


def export_report(notebook_path: PathLike, page_path: PathLike) -> None:
    """Write the prose and outputs of an executed notebook as HTML, with no external resource.

    The output of a cell tagged `summary` and the contents follow the first text cell. A text cell
    is left out if it is tagged `optional` and the next code cell shows nothing, or if it is tagged
    `study:<name>` and no code cell of that study shows anything.
    """
    renderer = mistune.HTMLRenderer(escape=False)
    markdown = mistune.create_markdown(renderer=renderer, plugins=["table", "math"])
    renderer.register("inline_math", lambda _, text: convert_to_mathml(text))
    renderer.register("block_math", lambda _, text: convert_to_mathml(text, "block"))
    cells = json.loads(Path(notebook_path).read_bytes())["cells"]
    outputs = ["".join(map(_render_output, cell.get("outputs", ()))) for cell in cells]
    tags = [cell["metadata"].get("tags", []) for cell in cells]
    studies = [[tag for tag in names if tag.startswith("study:")] for names in tags]
    shown = {
        cell_studies[0]
        for cell_studies, output in zip(studies, outputs, strict=True)
        if output and len(cell_studies) == 1
    }
    parts, summary, has_output = [], "", False
    for cell, names, cell_studies, output in reversed(
        list(zip(cells, tags, studies, outputs, strict=True))
    ):
        if "summary" in names:
            summary = output + summary
        elif cell["cell_type"] == "code":
            parts.append(output)
            has_output = bool(output)
        elif (has_output or "optional" not in names) and (
            not cell_studies or shown.intersection(cell_studies)
        ):
            parts.append(str(markdown("".join(cell["source"]))))
    title, *sections = filter(None, reversed(parts))
    links: list[str] = []

    def add_anchor(heading: re.Match) -> str:
        anchor = "-".join(re.findall(r"\w+", heading[1].lower()))
        links.append(f'<li><a href="#{anchor}">{heading[1]}</a></li>')
        return f'<h2 id="{anchor}">{heading[1]}</h2>'

    body = re.sub("<h2>(.*?)</h2>", add_anchor, "\n".join(sections))
    body = f"{title}{summary}<nav><b>Contents</b><ol>{''.join(links)}</ol></nav>\n{body}"
    template = read_text("qklab.reporting", "page.html", encoding="utf-8")
    write_text(template.replace("BODY", body), Path(page_path))


def plot_figures(directory: PathLike, *studies: str) -> list[Path]:
    """Run the figure notebooks of `studies` on `directory`, which is `results/<profile>`.

    Return the PNG files. The default is every study, and then the report for its tables.
    """
    directory = Path(directory).absolute()
    root, profile, notebooks = directory.parents[1], directory.name, dict[str, str]()
    for stage in read_yaml(root / "dvc.yaml")["stages"].values():
        names = re.findall(r"\}/(\w+)/figures\b", str(stage.get("outs")))
        notebooks.update(product(names, re.findall(r"\S+\.ipynb", str(stage.get("cmd")))))
    if unknown := set(studies) - set(notebooks):
        raise ValueError(f"study={min(unknown)!r} is not one of {', '.join(sorted(notebooks))}.")
    paths = [notebooks[name] for name in studies] or [*notebooks.values(), _REPORT_NOTEBOOK]
    with chdir(root):
        for path in map(Path, dict.fromkeys(paths)):
            run_notebook(path, Path("runs", profile, path.name), {"profile": profile})
    return [
        p for name in studies or notebooks for p in sorted(directory.glob(f"{name}/figures/*.png"))
    ]
