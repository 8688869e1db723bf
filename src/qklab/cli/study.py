"""Commands that run a study."""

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
    only: Annotated[str | None, typer.Option(help="One study, such as supervised.")] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Refresh unedited notebooks and dvc.yaml.")
    ] = False,
) -> None:
    """Create a study in DIRECTORY, or update one after an upgrade."""
    from qklab.study.template import create_study, update_study

    if not update:
        if directory is None:
            raise ValueError("DIRECTORY is missing. Name the new study's, or pass --update.")
        with _require_study_extra():
            names = create_study(directory, only)
        print(f"Wrote {len(names)} files. Run `dvc repro` in that directory.")
        return
    if only is not None:
        raise ValueError(f"--update keeps the study as it was created; leave out --only {only}.")
    with _require_study_extra():
        names, conflicts, backup_directory = update_study(directory or Path())
    print(f"Wrote {len(names)} files; parameters, data and counts are kept. Run `dvc repro`.")
    for name in conflicts:
        print(f"You edited a notebook, so it is kept. Merge its new version, {name}, into it.")
    if backup_directory is not None:
        print(escape_control_characters(f"Each replaced file has a copy in {backup_directory}."))


def link() -> None:
    """Link src/qklab to the installed library. A study's first stage runs this."""
    from qklab.study.template import link_library

    if not Path("params.yaml").is_file():
        raise ValueError("The working directory has no params.yaml, so it is not a study.")
    link_library(Path())


def inputs() -> None:
    """Extract the notebooks' code and the methods' settings. A study's first stage runs this."""
    with _require_study_extra():
        from qklab.study.config.files import find_root
        from qklab.study.notebooks import write_inputs

    write_inputs(find_root())


def repro(profile: Profile = None) -> None:
    """Run `dvc repro` on a profile, and leave params.yaml as it was."""
    with _require_study_extra():
        from qklab.study.reproduce import reproduce_profile

    raise typer.Exit(reproduce_profile(profile))


def figures(profile: Profile = None) -> None:
    """Redraw every figure and table from the stored results."""
    with _require_study_extra():
        from qklab.reporting import plot_figures
        from qklab.study import open_study

    directory = open_study(profile).get_results_path()
    print(f"Drew {len(plot_figures(directory))} figures in {directory}.")


def papermill(
    notebook: Path,
    profile: Profile = None,
    report: Annotated[bool, typer.Option("--report", help="Save it as report.html.")] = False,
) -> None:
    """Run a stage's notebook into runs/."""
    with _require_study_extra():
        from qklab.study.config.files import find_root, read_yaml
        from qklab.study.notebooks import run_notebook
        from qklab.study.template import refresh_library_link

        root = find_root()
        profile = profile or read_yaml(root / "params.yaml").get("profile")
        if profile not in ("quick", "paper"):
            raise ValueError(f"params.yaml: profile: choose quick or paper, not {profile!r}")
        if refresh_library_link(root):
            raise ValueError(
                "src/qklab linked to another environment's qklab, and now links to this one's. "
                "Run `dvc repro` again, so that every stage is checked against it."
            )
        output_path = root / "runs" / profile / notebook.name
        run_notebook(notebook, output_path, {"profile": profile})
    if report:
        from qklab.reporting import export_report

        export_report(output_path, root / "results" / profile / "report.html")


def estimate(
    stages: Annotated[list[str] | None, typer.Argument(show_default=False)] = None,
    profile: Profile = None,
) -> None:
    """Count the circuits, shots and jobs that the study, or these STAGES, would submit."""
    with _require_study_extra():
        from qklab.study import estimate_cost, open_study

    study = open_study(profile)
    costs = estimate_cost(study, *stages or ()).rename(index=escape_control_characters)
    costs = costs.astype(float).round()
    costs.loc["all"] = costs.sum().where(costs.columns != "depth", costs["depth"].max())
    backends = escape_control_characters(", ".join(sorted(study.params.list_backends())))
    print(f"Profile {study.profile} on {backends or 'the simulator'}; nothing was run.")
    print((costs if backends else costs[["circuits", "shots"]]).map("{:,.0f}".format).to_string())
    if not backends:
        print("Name a backend in params.yaml to see jobs, depth and device time.")
