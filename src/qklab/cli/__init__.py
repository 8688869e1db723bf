"""The `qklab` command.

Each command imports the library inside its body, so that `--help` starts quickly, and
reports a failure by raising `ValueError`.
"""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

import typer

from qklab.cli import counts
from qklab.cli.adapt import adapt
from qklab.cli.detect import detect
from qklab.cli.study import estimate, figures, init, inputs, link, papermill, repro
from qklab.cli.terminal import escape_control_characters

app = typer.Typer(
    help="Quantum-kernel anomaly detection and transfer learning on your own tables.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (detect, adapt, init, repro, estimate, figures, papermill):
    app.command()(command)
app.command(hidden=True)(inputs)
app.command(hidden=True)(link)
app.add_typer(counts.app, name="counts")


def _format_error(error: Exception) -> str:
    if hasattr(error, "format_message"):  # a usage error
        return f"{error.format_message()} See --help."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    is_expected = isinstance(error, ValueError | OSError | MemoryError) and str(error)
    return str(error) if is_expected else f"{type(error).__name__}: {error}"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Any failure is one line on standard error."""
    # Garbage collection over the imported libraries takes a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(list(arguments) or ["--help"], prog_name="qklab", standalone_mode=False) or 0
    except typer.Abort, KeyboardInterrupt:
        return 130
    except Exception as error:
        print(
            "qklab:",
            escape_control_characters(" ".join(_format_error(error).splitlines())),
            file=sys.stderr,
        )
        return getattr(error, "exit_code", 1)
