"""`qklab detect`: score the rows of a table and explain the anomalies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from qklab.cli.terminal import align_columns, print_lines

if TYPE_CHECKING:
    import numpy as np

    from qklab.data.tables import Table

_CONTAMINATION = 0.05


def detect(
    table: Annotated[Path, Argument(help="A CSV, TSV, ARFF, Parquet or Excel file.")],
    output: Output = None,
    train: Annotated[
        Path | None, Option(help="Fit on these known-normal rows instead of on TABLE.")
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="True labels: for metrics, never a feature.")
    ] = None,
    anomaly: Annotated[
        str | None, Option(metavar="VALUE", help="The label of anomalies, if it is ambiguous.")
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    missing: Missing = None,
    contamination: Annotated[
        float | None, Option(help=f"The fraction of rows to flag.  [default: {_CONTAMINATION}]")
    ] = None,
    save: Annotated[Path | None, Option(help="Save the fitted model to this file.")] = None,
    model: Annotated[Path | None, Option(help="Use a saved model instead of fitting.")] = None,
    top: Annotated[int, Option(min=0, help="The number of anomalies to print.")] = 10,
) -> None:
    """Find the anomalous rows of a table, and say why."""
    if model and (train or ignore or use or contamination is not None):
        raise ValueError(f"--model {model} excludes --train, --ignore, --use and --contamination.")
    if anomaly is not None and label is None:
        raise ValueError(f"--anomaly {anomaly} needs --label, the column that contains that value.")
    check_output_paths([output, save], [table, train, model])

    import numpy as np

    from qklab.data.tables import Table
    from qklab.data.writing import check_writable, write_table
    from qklab.tabular.detection.detector import AnomalyDetector
    from qklab.tabular.detection.model_file import is_model_file, load_model, save_model

    if save and save.exists() and not is_model_file(save):
        raise ValueError(f"--save {save} exists and is not a model file. Choose another name.")
    lines, missing = [], missing or []
    if model:
        detector = load_model(model)
        if not hasattr(detector, "feature_names_in_"):
            raise ValueError(f"--model {model} was fitted on an array, so it has no column names.")
        metadata = getattr(detector, "metadata_", {})
        missing = [*metadata.get("missing_codes", []), *missing]
        scored = Table(table, missing, metadata.get("day_first"))
        kinds = dict(zip(detector.feature_names_in_, detector.column_kinds_, strict=True))
        if label is not None and scored.resolve_name(label) in map(scored.resolve_name, kinds):
            raise ValueError(f"{model}: this model was fitted with {label!r} as a feature.")
        levels = zip(kinds, (column.levels for column in detector.columns_), strict=True)
        features = scored.read_features(kinds, {n: v.tolist() for n, v in levels if v is not None})
    else:
        training = Table(train or table, missing)
        scored = Table(table, missing, training.day_first) if train else training
        check_row_count(training)
        excluded = [*(ignore or []), *([] if label is None else [label])]
        kinds = _select_shared_features(training, scored, excluded, use or [])
        features = training_features = training.read_features(kinds)
        if train:
            lines += describe_table(training, training_features, label)
            categories = {n: features[n].cat.categories for n in features.select_dtypes("category")}
            features = scored.read_features(kinds, categories)
    expected = None if label is None else scored.read_anomaly_labels(label, anomaly)
    if output:
        check_writable(scored, output)
    if not model:
        detector = AnomalyDetector(
            novelty=train is not None,
            contamination=_CONTAMINATION if contamination is None else contamination,
            random_state=0,
        ).fit(training_features)
        detector.metadata_ = {"missing_codes": missing, "day_first": training.day_first}

    scores = -detector.score_samples(features)
    flags = scores > -detector.offset_
    lines += describe_table(scored, features, label)
    lines.append(
        f"Flagged {flags.sum():,} of {len(flags):,} rows ({flags.mean():.1%}): "
        f"those with a score above {-detector.offset_:.2f}."
    )
    if expected is not None:
        lines.append(_format_metrics(expected, scores, flags))
    ranking = (-scores).argsort(kind="stable")[: flags.sum()]
    explained = ranking if output else ranking[:top]
    reasons = np.full(len(scores), "", object)
    if len(explained):
        reasons[explained] = detector.describe_reasons(features.iloc[explained])
    if len(ranking[:top]):
        lines += ["", *_format_anomalies(scored, ranking[:top], scores, reasons)]
    if output:
        results = {
            "anomaly_score": scores.round(6),
            "is_anomaly": flags.astype(int),
            "anomaly_reasons": reasons.tolist(),
        }
        lines.append(
            f"Wrote {output}, with {', '.join(write_table(scored, results, output, kinds))}."
        )
    if save:
        save_model(detector, save)
        lines.append(f"Saved the model to {save}.")
    print_lines(lines)


def _select_shared_features(
    training: Table, scored: Table, excluded: list[str], use: list[str]
) -> dict[str, str]:
    """Return the features of `training`, less the categories and dates that `scored` lacks."""
    # An excluded column needs to be in only one of the two tables.
    excluded = [
        name for name in excluded if training.has_column(name) or not scored.has_column(name)
    ]
    forced = set(map(training.resolve_name, use))
    for name, column in training.columns.items():
        is_available = scored is training or (
            scored.has_column(name) and not scored.get_column(name).is_date_ambiguous
        )
        if column.kind != "number" and not is_available and name not in forced:
            excluded.append(name)
    return training.select_features(excluded, use)


def _format_metrics(expected: np.ndarray, scores: np.ndarray, flags: np.ndarray) -> str:
    from sklearn import metrics

    counts = f"Labels: {expected.sum():,} anomalies, {expected[flags].sum():,} of them flagged"
    if expected.min() == expected.max():
        return f"{counts}. Metrics need both classes."
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        expected, flags, average="binary", zero_division=0
    )
    return (
        f"{counts}. Average precision {metrics.average_precision_score(expected, scores):.3f} "
        f"(chance {expected.mean():.3f}), AUROC {metrics.roc_auc_score(expected, scores):.3f}, "
        f"precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}."
    )


def _format_anomalies(
    table: Table, indices: np.ndarray, scores: np.ndarray, reasons: np.ndarray
) -> list[str]:
    id_names = [name for name, column in table.columns.items() if column.kind == "id"][:1]
    rows = [["row", *id_names, "score", "reasons, with their fraction of the deviation"]]
    for index in indices:
        ids = [str(table.columns[name].cells.iloc[index]).strip()[:40] for name in id_names]
        rows.append([str(table.row_numbers[index]), *ids, f"{scores[index]:.2f}", reasons[index]])
    return align_columns(rows)
