"""Commands that run a study."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from qklab.cli.terminal import escape_control_characters

Profile = Annotated[str | None, typer.Option(help="quick or paper; by default params.yaml's.")]


@contextmanager
def _require_study_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(f"{error}: install qklab with its `study` extra.") from error


def init(
    directory: Annotated[Path | None, typer.Argument(show_default=False)] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Refresh a study's notebooks and dvc.yaml.")
    ] = False,
) -> None:
    """Create a complete study in DIRECTORY, or update one after an upgrade."""
    from qklab.study.pipeline.template import create_study, update_study

    if not update:
        if directory is None:
            raise ValueError("DIRECTORY is missing. Name the new study's, or pass --update.")
        print(f"Wrote {len(create_study(directory))} files. Run `dvc repro` in that directory.")
        return
    names, backup_directory = update_study(directory or Path())
    print(f"Wrote {len(names)} files; parameters, data and counts are kept. Run `dvc repro`.")
    if backup_directory is not None:
        print(escape_control_characters(f"Each replaced file has a copy in {backup_directory}."))


def link() -> None:
    """Link src/qklab to the installed library. A study's first stage runs this."""
    from qklab.study.pipeline.template import link_library

    if not Path("params.yaml").is_file():
        raise ValueError("The working directory has no params.yaml, so it is not a study.")
    link_library(Path())


def repro(profile: Profile = None) -> None:
    """Run `dvc repro` on a profile, and leave params.yaml as it was."""
    with _require_study_extra():
        from qklab.study.pipeline.reproduce import reproduce_profile

    raise typer.Exit(reproduce_profile(profile))


def figures(profile: Profile = None) -> None:
    """Redraw every figure and table from the stored results."""
    with _require_study_extra():
        from qklab.reporting.figures.catalog import plot_all_figures
        from qklab.study.config.params import open_study

    directory = open_study(profile).get_results_path()
    print(f"Drew {plot_all_figures(directory)} figures in {directory}.")


def papermill(
    notebook: Path,
    profile: Profile = None,
    report: Annotated[bool, typer.Option("--report", help="Save it as report.html.")] = False,
) -> None:
    """Check params.yaml, then run a stage's notebook into runs/."""
    # jsonschema would spend seconds building this optional grammar, which no notebook needs.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    with _require_study_extra():
        from qklab.study.config.params import open_study
        from qklab.study.pipeline.notebook import run_notebook
        from qklab.study.pipeline.template import refresh_library_link
        from qklab.utils.context import override_context
        from qklab.utils.threads import limit_blas_threads

    study = open_study(profile)
    if refresh_library_link(study.root):
        raise ValueError(
            "src/qklab linked to another environment's qklab, and now links to this one's. "
            "Run `dvc repro` again, so that every stage is checked against it."
        )
    output_path = study.root / "runs" / study.profile / notebook.name
    # This process is new and has started no library's thread pool, so it is safe to fork.
    with limit_blas_threads(), override_context(can_fork=sys.platform == "linux"):
        run_notebook(notebook, output_path, {"profile": study.profile})
    if report:
        from qklab.reporting.html import render_html
        from qklab.study.pipeline.results import write_text

        write_text(render_html(output_path), study.get_results_path("report.html"))


def estimate(profile: Profile = None) -> None:
    """Count the circuits, shots and jobs that the study would submit."""
    with _require_study_extra():
        from qklab.study.config.params import open_study
        from qklab.study.experiments.anomaly.measure import estimate_cost, list_backends

    study = open_study(profile)
    costs = estimate_cost(study).rename(index=escape_control_characters).round().astype(int)
    costs.loc["all"] = costs.sum().where(costs.columns != "depth", costs["depth"].max())
    backends = escape_control_characters(", ".join(sorted(list_backends(study))))
    print(f"Profile {study.profile} on {backends or 'the simulator'}; nothing was run.")
    print((costs if backends else costs[["circuits", "shots"]]).map("{:,.0f}".format).to_string())
    if not backends:
        print("Name a backend in params.yaml to see jobs, depth and device time.")
