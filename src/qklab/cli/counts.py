"""`qklab counts`: a store's device counts as a Parquet file."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Export a store's device counts, or import them into another store.",
    rich_markup_mode=None,
)

_Store = Annotated[Path, typer.Argument(help="The store; a study's is data/counts/device.")]
_File = Annotated[Path, typer.Argument(help="The Parquet file.")]


@app.command("export")
def export_store(
    store: _Store,
    file: _File,
    include_rows: Annotated[
        bool, typer.Option("--include-rows", help="Also write the data rows' values.")
    ] = False,
) -> None:
    """Write every job's counts to one Parquet table."""
    from qklab.storage.exchange import export_counts

    print(f"Exported {export_counts(store, file, include_rows=include_rows):,} circuits.")


@app.command("import")
def import_file(file: _File, store: _Store) -> None:
    """Add an exported table's counts to a store. No stored count or spent shot changes."""
    from qklab.storage.exchange import import_counts

    print(f"Imported {import_counts(file, store):,} new circuits.")
