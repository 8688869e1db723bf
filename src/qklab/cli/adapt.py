"""`qklab adapt`: predict the labels of a target table from a source table with a domain shift."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qklab.cli.files import (
    Ignore,
    Missing,
    Output,
    Use,
    check_output_paths,
    check_row_count,
    describe_table,
)
from qklab.cli.terminal import format_list, print_lines


def adapt(
    source: Annotated[Path, Argument(help="A labelled CSV, TSV, ARFF, Parquet or Excel file.")],
    target: Annotated[Path, Argument(help="The rows to label, with the same numeric columns.")],
    label: Annotated[
        str, Option(metavar="COLUMN", help="The classes. In TARGET, used only to report accuracy.")
    ],
    output: Output = None,
    ignore: Ignore = None,
    use: Use = None,
    missing: Missing = None,
) -> None:
    """Label a shifted table from a labelled one."""
    check_output_paths([output], [source, target])

    import numpy as np

    from qklab.data.tables import Table
    from qklab.data.writing import check_writable, write_table

    source_table, target_table = Table(source, missing or ()), Table(target, missing or ())
    check_row_count(source_table)
    check_row_count(target_table)
    if output:
        check_writable(target_table, output)
    kinds = source_table.select_features([label, *(ignore or [])], use or (), ["number"])
    source_features = source_table.read_features(kinds)
    target_features = target_table.read_features(kinds)
    labels = source_table.read_labels(label)
    class_indices, classes = labels.factorize(sort=True)
    if not 2 <= len(classes) <= len(labels) / 2:
        raise ValueError(
            f"{source}: column {label!r} has {len(classes):,} distinct value(s) in "
            f"{len(labels):,} rows. It must contain two or more classes that repeat."
        )

    from qklab.tabular.shift.adapter import DomainAdapter

    # Each table's own median is in that table's units.
    source_rows, target_rows = (
        features.fillna(features.median()).fillna(source_features.median()).fillna(0).to_numpy()
        for features in (source_features, target_features)
    )
    training_data = (
        np.vstack([source_rows, target_rows]),
        np.append(class_indices, np.full(len(target_rows), -1)),
        np.repeat([1, -1], [len(source_rows), len(target_rows)]),
    )
    adapter = DomainAdapter().fit(*training_data)
    predicted = adapter.predict(target_rows)
    first_indices = np.unique(class_indices, return_index=True)[1]
    label_column = source_table.get_column(label)
    counts = zip(label_column.text.iloc[first_indices], np.bincount(predicted), strict=False)
    lines = [
        *describe_table(source_table, source_features, label),
        *describe_table(target_table, target_features, label),
        f"Correction: {adapter.method_}. {adapter.reason_}",
        f"Domain gap (MMD): {adapter.gap_before_:.3f} before, {adapter.gap_after_:.3f} after.",
        f"Predicted: {format_list([f'{name} ({count:,})' for name, count in counts if count])}.",
    ]
    has_labels = target_table.has_column(label)
    if has_labels and len(expected := target_table.read_labels(label, allow_missing=True)):
        is_labelled = target_table.row_numbers.isin(expected.index)
        baseline = DomainAdapter(method="none").fit(*training_data)
        before, after = (
            np.mean(classes.get_indexer(expected) == indices)
            for indices in (baseline.predict(target_rows[is_labelled]), predicted[is_labelled])
        )
        lines.append(
            f"Accuracy on {len(expected):,} labelled rows: {before:.1%} before, {after:.1%} after."
        )
    if output:
        results = {"predicted_label": label_column.cells.iloc[first_indices[predicted]]}
        lines.append(
            f"Wrote {output}, with {write_table(target_table, results, output, kinds)[0]}."
        )
    print_lines(lines)
