"""Commands, from start to exit. Memory is the largest single process's."""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from harness import Case, draw_rows, format_shape


def set_up_command(directory, *arguments):
    run = partial(subprocess.run, arguments, cwd=directory, check=True, capture_output=True)
    return lambda: run().returncode


def generate_cases():
    with TemporaryDirectory() as name:
        directory = Path(name)
        run = partial(partial, set_up_command, directory)
        for row_count, seconds in ((1000, 3), (100_000, None)):
            table, file = pd.DataFrame(draw_rows(row_count, 10)).add_prefix("x"), f"{row_count}.csv"
            table.assign(label=table.x0 > 0).to_csv(directory / file, index=False)
            size = format_shape(table)
            yield Case("`qklab detect`", size, run("qklab", "detect", file), seconds=seconds)
            yield Case("`qklab adapt`", size, run("qklab", "adapt", file, file, "--label", "label"))
