import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mock_providers import CLOUDS, ROWS, RetrievingCloud, create_kernel
from qiskit import qasm3
from qiskit.quantum_info import Statevector
from support import ry_map

from qklab import (
    Device,
    ProjectedKernel,
    QuantumOneClassSVM,
    RandomizedKernel,
    export_counts,
    import_counts,
)
from qklab.cli import counts as command
from qklab.storage import exchange
from qklab.storage.ledger import BudgetError

X = np.array([[0.123456789, 1.5], [2.0, 0.3], [1.0, 1.0]])


@pytest.fixture
def cloud(monkeypatch):
    return RetrievingCloud(monkeypatch)


@pytest.fixture
def export_path(cloud, tmp_path):
    create_kernel(Device(cloud.backend, 10**6, tmp_path / "author"))(ROWS[:4])
    export_counts(tmp_path / "author", tmp_path / "counts.parquet")
    return tmp_path / "counts.parquet"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.npz")}


@pytest.mark.parametrize("cloud_class", CLOUDS[:2])
@pytest.mark.parametrize("packing", [1, 2])
def test_import_reproduces_scores_and_costs_with_no_account(
    cloud_class, packing, monkeypatch, tmp_path
):
    def compute_results(device):
        kernels = [
            create_kernel(device, shots=51, mitigate=True),
            RandomizedKernel(ry_map, shots=51, backend=device),
            ProjectedKernel(ry_map, shots=51, backend=device),
        ]
        models = [QuantumOneClassSVM(kernel).fit(X) for kernel in kernels]
        costs = [(m.cost_.shots, m.cost_.depth, m.cost_.device_seconds) for m in models]
        return [model.decision_function(X + 1).tolist() for model in models], costs

    cloud, path = cloud_class(monkeypatch), tmp_path / "counts.parquet"
    expected = compute_results(Device(cloud.backend, 10**6, tmp_path / "a", packing=packing))
    assert export_counts(tmp_path / "a", path) == cloud.circuit_count
    assert import_counts(path, tmp_path / "b") == cloud.circuit_count
    device = Device(cloud.backend.name, store=tmp_path / "b", packing=packing)
    assert compute_results(device) == expected
    export_counts(tmp_path / "b", tmp_path / "again.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "again.parquet"), pd.read_parquet(path)
    )


def test_export_can_be_analysed_without_qklab(cloud, tmp_path):
    device = Device(cloud.backend, 10**6, tmp_path, layout=[3, 1])
    RandomizedKernel(ry_map, bases="haar", n_bases=2, shots=4000, backend=device)(X[:2])
    export_counts(tmp_path, tmp_path / "counts.parquet", include_rows=True)
    table = pd.read_parquet(tmp_path / "counts.parquet")
    assert table.groupby(["row_id", "basis"])["count"].sum().tolist() == [4000] * 4
    for entry in table.itertuples():
        assert (entry.backend, entry.job_id, json.loads(entry.qubits)) == (
            "other",
            "job-0",
            [[3, 1]],
        )
        assert abs(pd.Timestamp.now("UTC") - entry.time) < pd.Timedelta(hours=1)
        circuit = qasm3.loads(entry.feature_map).assign_parameters(entry.values)
        for qubit, (polar, azimuth) in enumerate(entry.basis_angles.reshape(-1, 2)):
            circuit.rz(-azimuth, qubit)
            circuit.ry(-polar, qubit)
        probability = Statevector(circuit).probabilities()[int(entry.outcome, 2)]
        assert entry.count / entry.shots == pytest.approx(probability, abs=0.04)


def test_export_omits_row_values_by_default(export_path):
    table = pd.read_parquet(export_path)
    assert table["values"].isna().all()
    assert table["row_id"].nunique() == table["other_row_id"].nunique() == 4


def test_export_replaces_no_other_file(export_path, tmp_path):
    export_counts(tmp_path / "author", export_path)
    pd.DataFrame({"mine": [1]}).to_parquet(tmp_path / "data.parquet")
    (tmp_path / "notes.txt").write_text("mine")
    for name in ("data.parquet", "notes.txt"):
        with pytest.raises(ValueError, match="is not an export"):
            export_counts(tmp_path / "author", tmp_path / name)
    with pytest.raises(ValueError, match="holds no counts"):
        export_counts(tmp_path / "missing", tmp_path / "new.parquet")


def test_import_of_a_corrupt_file_is_refused_or_exact(export_path, tmp_path):
    content, path, refusal_count = export_path.read_bytes(), tmp_path / "corrupt.parquet", 0
    import_counts(export_path, tmp_path / "reference")
    for index in range(0, len(content), 41):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x11]) + content[index + 1 :])
        try:
            import_counts(path, tmp_path / str(index))
        except ValueError:
            refusal_count += 1
            assert not (tmp_path / str(index)).exists()
        else:
            assert import_counts(export_path, tmp_path / str(index)) == 0
    assert refusal_count > 50


@pytest.mark.parametrize("change", ["count", "row", "header", "format", "name"])
def test_import_of_an_edited_file_is_refused(change, export_path, tmp_path):
    table = pq.read_table(export_path)
    metadata = table.schema.metadata
    if change == "count":
        table = table.set_column(table.num_columns - 1, "count", [table["count"].to_numpy()[::-1]])
    elif change == "row":
        table = table.slice(1)
    elif change == "header":
        metadata = None
    elif change == "format":
        metadata[b"qklab"] = metadata[b"qklab"].replace(b'{"format": 1', b'{"format": 9')
    else:
        names = pa.array([f"../{name}" for name in table["job"].to_pylist()]).dictionary_encode()
        table = table.set_column(table.column_names.index("job"), "job", names)
        metadata[b"qklab_sha256"] = exchange._compute_checksum(table, metadata[b"qklab"])
    pq.write_table(table.replace_schema_metadata(metadata), export_path)
    with pytest.raises(ValueError, match="Nothing was imported"):
        import_counts(export_path, tmp_path / "target")
    assert not (tmp_path / "target").exists()


def test_import_never_replaces_counts(cloud, export_path, tmp_path):
    create_kernel(Device(cloud.open_backend(readout=0.3), 10**6, tmp_path / "own"))(ROWS[3:5])
    files = read_files(tmp_path / "own")
    with pytest.raises(ValueError, match="different counts"):
        import_counts(export_path, tmp_path / "own")
    assert read_files(tmp_path / "own") == files


def test_import_keeps_the_spent_shots(cloud, export_path, tmp_path):
    kernel = create_kernel(Device(cloud.backend, 300, tmp_path / "own"))
    kernel(ROWS[8:10])
    assert [import_counts(export_path, tmp_path / "own") for _ in range(2)] == [10, 0]
    kernel(ROWS[:4])
    with pytest.raises(BudgetError, match="spent 300 "):
        kernel(ROWS[:5])


def test_commands_export_and_import(export_path, tmp_path, capsys):
    path = str(tmp_path / "rows.parquet")
    command.app(["export", str(tmp_path / "author"), path, "--include-rows"], standalone_mode=False)
    command.app(["import", path, str(tmp_path / "target")], standalone_mode=False)
    assert capsys.readouterr().out == "Exported 10 circuits.\nImported 10 new circuits.\n"
    assert pd.read_parquet(path)["values"].notna().all()
