"""A store's device counts as one Parquet table. `docs/store.md` gives its columns."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qklab.storage.counts import Counts
from qklab.storage.ledger import TAG_PATTERN, JobResult, Ledger, decode_counts
from qklab.storage.store import Store, StoreError, read_block
from qklab.utils.files import PathLike, write_atomically
from qklab.utils.hashing import match_ids

EXPORT_FORMAT = 1
_HEADER, _CHECKSUM = b"qklab", b"qklab_sha256"
_SETUP_PATTERN = re.compile("[0-9a-f]{32}")
_TEXT = pa.dictionary(pa.int32(), pa.string())
_JOB_COLUMNS = pa.schema(
    dict.fromkeys(["setup", "backend", "qubits", "kind", "feature_map", "job", "job_id"], _TEXT)
    | {"time": pa.timestamp("us", "UTC"), "shots": pa.int64()}
)
_CIRCUIT_COLUMNS = pa.schema(
    dict.fromkeys(["circuit_id", "row_id", "other_row_id"], pa.uint64())
    | {"basis": pa.int64()}
    | dict.fromkeys(["basis_angles", "values"], pa.list_(pa.float64()))
)


class _ImportedJob(NamedTuple):
    setup: str
    tag: str
    result: JobResult
    details: dict[str, Any]


def export_counts(store: PathLike, path: PathLike, *, include_rows: bool = False) -> int:
    """Write all device counts of `store` to the Parquet file `path`; return the circuits' number.

    The table has one row for each circuit and observed outcome. It identifies data rows by their
    digests, and holds their values only with `include_rows`. No other kind of file is replaced.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from qklab import Device, ProjectedKernel
    >>> directory = pathlib.Path(tempfile.mkdtemp())
    >>> matrix = ProjectedKernel(backend=Device("aer", store=directory / "a"))([[0.1], [0.2]])
    >>> export_counts(directory / "a", directory / "counts.parquet")
    6
    """
    source, output_path = Store(store), Path(path).expanduser()
    if output_path.exists() and not _is_export(output_path):
        raise ValueError(f"{output_path} exists and is not an export of counts. Name another file.")
    if not output_path.parent.is_dir():
        raise ValueError(f"The directory {output_path.parent} does not exist.")
    header: dict[str, Any] = {"format": EXPORT_FORMAT, "setups": {}, "jobs": []}
    jobs, circuits, outcomes = [], [], []
    for setup, tag, block in _iterate_blocks(source):
        if setup not in header["setups"]:
            header["setups"][setup] = Ledger(source, setup).read_description()
        counts = decode_counts(block)
        header["jobs"].append(
            {"seconds": float(block["seconds"]), "store_format": int(block.get("format", 1))}
        )
        jobs.append(_describe_job(setup, tag, header["setups"][setup] or {}, block))
        circuits.append(_describe_circuits(block, include_rows))
        outcomes.append(counts)
    if not jobs:
        raise ValueError(
            f"The store {source.directory} holds no counts of a backend's jobs. Simulated values "
            "are not exported, since the same seed gives them again. A fake device or a noise "
            "model runs jobs if it has a shot_budget."
        )
    job_indices = np.repeat(np.arange(len(jobs)), [len(table) for table in circuits])
    sizes = np.concatenate([np.diff(counts.starts) for counts in outcomes])
    circuit_indices = np.repeat(np.arange(len(sizes)), sizes)
    parts = (
        pa.Table.from_pylist(jobs, _JOB_COLUMNS).take(job_indices[circuit_indices]),
        pa.concat_tables(circuits).take(circuit_indices),
    )
    columns = {name: part[name] for part in parts for name in part.column_names}
    columns["outcome"] = pa.chunked_array(map(_format_outcomes, outcomes))
    columns["count"] = np.concatenate([counts.counts for counts in outcomes])
    table, content = pa.table(columns), json.dumps(header).encode()
    metadata = {_HEADER: content, _CHECKSUM: _compute_checksum(table, content)}
    with write_atomically(output_path) as temporary_path:
        table = table.replace_schema_metadata(metadata)
        pq.write_table(table, temporary_path, compression="zstd", write_page_checksum=True)
    return len(sizes)


def import_counts(path: PathLike, store: PathLike) -> int:
    """Add the counts of an `export_counts` file to `store`; return the number of new circuits.

    A file that is corrupt, or that disagrees with the store about any circuit's counts or qubits,
    raises `ValueError` and changes nothing. The store's spent shots stay as they are.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from qklab import Device, ProjectedKernel, dry_run
    >>> directory = pathlib.Path(tempfile.mkdtemp())
    >>> matrix = ProjectedKernel(backend=Device("aer", store=directory / "a"))([[0.1]])
    >>> circuit_count = export_counts(directory / "a", directory / "counts.parquet")
    >>> import_counts(directory / "counts.parquet", directory / "b")
    3
    >>> dry_run(ProjectedKernel(backend=Device("aer", store=directory / "b")), [[0.1]]).shots
    0
    """
    target, input_path = Store(store), Path(path).expanduser()
    with input_path.open("rb") as file:
        try:
            setups, jobs = _parse_table(
                pq.ParquetFile(file, page_checksum_verification=True).read()
            )
        except Exception as error:  # corruption raises many types, from Arrow, JSON and NumPy
            raise ValueError(
                f"{input_path} is not an intact export of counts ({error}). Nothing was imported."
            ) from error
    new_jobs, circuit_count = [], 0
    for job in jobs:
        new_count, conflict = _compare_with_store(job, setups[job.setup], Ledger(target, job.setup))
        if conflict:
            raise ValueError(
                f"{input_path} and the store {target.directory} hold different {conflict} for the "
                f"setup {job.setup}. Nothing was imported: import into an empty store."
            )
        new_jobs += [job] if new_count else []
        circuit_count += new_count
    for job in new_jobs:
        ledger = Ledger(target, job.setup)
        if setups[job.setup] is not None and ledger.read_description() is None:
            ledger.write_description(setups[job.setup])
        ledger.write_result(job.tag, job.result, job.details)
    return circuit_count


def _is_export(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError):
        return _HEADER in (pq.read_schema(path).metadata or {})
    return False


def _iterate_blocks(store: Store) -> Iterator[tuple[str, str, dict[str, np.ndarray]]]:
    """Yield each job's setup, tag and counts once, however many copies of its file there are."""
    for directory in sorted(store.directory.glob("counts/*")):
        if not _SETUP_PATTERN.fullmatch(directory.name):
            continue
        tags = set()
        for path in sorted(store.list_blocks(f"counts/{directory.name}"), key=lambda p: p.stem):
            match = TAG_PATTERN.match(path.name)
            if match and match[0] in tags:
                continue
            if not match or (block := read_block(path)) is None:
                raise StoreError(
                    f"{path} is not a readable block of counts. Run the computation again to "
                    "collect it, or move it out of the store."
                )
            tags.add(match[0])
            yield directory.name, match[0], block


def _describe_job(setup: str, tag: str, description: dict, block: dict) -> dict[str, Any]:
    return {
        "setup": setup,
        "backend": description.get("backend", {}).get("name"),
        "qubits": json.dumps(description["plan"]["registers"]) if description else None,
        "job": tag,
        "job_id": str(block["job_id"]) if "job_id" in block else None,
        "time": round(1e6 * float(block["time"])) if "time" in block else None,
    } | {name: description.get(name) for name in ("kind", "feature_map", "shots")}


def _describe_circuits(block: dict[str, np.ndarray], include_rows: bool) -> pa.Table:
    columns: dict[str, Any] = dict.fromkeys(_CIRCUIT_COLUMNS.names, [None] * len(block["ids"]))
    columns["circuit_id"] = block["ids"]
    columns.update(
        zip(("row_id", "other_row_id"), block.get("row_ids", np.empty(0)).T, strict=False)
    )
    if "bases" in block:
        columns["basis"] = block["bases"][:, -1].astype(int)
        columns["basis_angles"] = block["bases"][:, :-1].tolist()
    if include_rows and "values" in block:
        columns["values"] = block["values"].tolist()
    return pa.table(columns, _CIRCUIT_COLUMNS)


def _format_outcomes(counts: Counts) -> pa.Array:
    """Return bit strings in Qiskit's order, with clbit 0 on the right."""
    characters = np.ascontiguousarray(counts.unpack_bits()[:, ::-1] + ord("0"))
    strings = pa.array(characters.view(f"S{counts.clbit_count}").ravel())
    return strings.cast(pa.string())


def _compute_checksum(table: pa.Table, header: bytes) -> bytes:
    """Return the SHA-256 of the header and the values, whatever their encoding in the file."""
    digest = hashlib.sha256(header)
    for name in table.column_names:
        arrays = [table[name].combine_chunks()]
        if pa.types.is_list(arrays[0].type):
            arrays = [arrays[0].value_lengths(), arrays[0].flatten()]
        for array in arrays:
            is_text = pa.types.is_dictionary(array.type)
            encoded = (array.indices if is_text else array).dictionary_encode("encode")
            values = array.dictionary.take(encoded.dictionary) if is_text else encoded.dictionary
            values = values.cast(pa.int64()) if pa.types.is_timestamp(values.type) else values
            digest.update(json.dumps([name, values.to_pylist()]).encode())
            digest.update(encoded.indices.to_numpy().astype("<i4").tobytes())
    return digest.hexdigest().encode()


def _parse_table(table: pa.Table) -> tuple[dict[str, Any], list[_ImportedJob]]:
    metadata = table.schema.metadata or {}
    if _HEADER not in metadata:
        raise ValueError("it has no qklab header")
    header = json.loads(metadata[_HEADER])
    if header["format"] != EXPORT_FORMAT:
        raise ValueError(f"it has format {header['format']}, which needs a later qklab")
    if _compute_checksum(table, metadata[_HEADER]) != metadata.get(_CHECKSUM):
        raise ValueError("its checksum differs")
    labels = [table[name].combine_chunks().indices.to_numpy() for name in ("setup", "job")]
    bounds = pairwise(_find_run_starts(*labels))
    jobs = [
        _parse_job(table.slice(start, stop - start), **entry)
        for (start, stop), entry in zip(bounds, header["jobs"], strict=True)
    ]
    return {job.setup: header["setups"][job.setup] for job in jobs}, jobs


def _find_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return the first index of each run of equal rows, and then the number of rows."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(np.concatenate([[True], changes, [True]]))


def _parse_job(rows: pa.Table, seconds: float, store_format: int) -> _ImportedJob:
    (first,) = rows.slice(0, 1).drop_columns("time").to_pylist()
    if not (_SETUP_PATTERN.fullmatch(first["setup"]) and TAG_PATTERN.fullmatch(first["job"])):
        raise ValueError("a setup or a job has an invalid name")
    width, starts = len(first["outcome"]), _find_run_starts(rows["circuit_id"].to_numpy())
    characters = rows["outcome"].cast(pa.binary(width)).to_numpy().astype(f"S{width}")
    bits = characters.view(np.uint8).reshape(-1, width)[:, ::-1] == ord("1")
    counts = Counts(rows["count"].to_numpy(), np.packbits(bits, 1, "little"), starts, width)
    circuits = rows.take(starts[:-1])

    def stack_columns(*names: str) -> np.ndarray:
        columns = [circuits[name] for name in names if first[name] is not None]
        flat = [pc.list_flatten(c) if pa.types.is_list(c.type) else c for c in columns]
        return np.hstack([column.to_numpy().reshape(len(circuits), -1) for column in flat])

    arrays = {
        "row_ids": ("row_id", "other_row_id"),
        "bases": ("basis_angles", "basis"),
        "values": ("values",),
    }
    details: dict[str, Any] = {
        key: stack_columns(*names)
        for key, names in arrays.items()
        if first[names[0]] not in (None, [])
    }
    if first["job_id"] is not None:
        details["job_id"] = first["job_id"]
    if store_format > 1:
        details["format"] = store_format
    if rows["time"][0].is_valid:
        details["time"] = rows["time"][0].value / 1e6
    result = JobResult(circuits["circuit_id"].to_numpy(), counts, float(seconds))
    return _ImportedJob(first["setup"], first["job"], result, details)


def _compare_with_store(job: _ImportedJob, description: Any, ledger: Ledger) -> tuple[int, str]:
    """Return the number of the job's circuits that are new, and what conflicts, if anything."""
    stored_description, (ids, counts, _) = ledger.read_description(), job.result
    if description and stored_description:
        registers = [entry["plan"]["registers"] for entry in (description, stored_description)]
        if registers[0] != registers[1]:
            return 0, "qubits"
    is_new = np.ones(len(ids), bool)
    for stored in ledger.read_results(ids).values():
        indices, stored_indices = match_ids(ids, stored.ids)
        is_new[indices] = False
        if (
            counts.select(indices).to_histograms()
            != stored.counts.select(stored_indices).to_histograms()
        ):
            return 0, "counts"
    block = read_block(ledger.store.get_path(ledger.counts_collection, job.tag), ["ids"])
    is_other_job = block is not None and not np.array_equal(block["ids"], ids)
    return int(is_new.sum()), "circuits" if is_other_job else ""
