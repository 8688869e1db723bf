"""The directory that keeps results between runs. `docs/store.md` gives its format."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock

from qklab.utils.files import PathLike, write_atomically

FORMAT_VERSION = 2
_MARKERS = [f"qklab-store-v{version}" for version in range(1, FORMAT_VERSION + 1)]
Arrays = dict[str, np.ndarray]


class StoreError(OSError):
    """The store cannot be used."""


class Store:
    """Collections of blocks. A block is an `.npz` of plain arrays, written whole or not at all."""

    def __init__(self, directory: PathLike) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise ValueError(f"store must be the path of a directory, not {directory!r}.")
        self.given_path = os.fspath(directory)
        self.directory = Path(directory).expanduser().absolute()
        # The marker is an empty file, so it can be neither half-written nor corrupt.
        for marker in self.directory.glob("qklab-store-v*"):
            if marker.name not in _MARKERS and marker.name.removeprefix("qklab-store-v").isdigit():
                raise StoreError(
                    f"The store {self.directory} is marked {marker.name}, but this release reads "
                    f"formats up to {FORMAT_VERSION}. Upgrade qklab, or name another directory."
                )

    @property
    def has_format_1(self) -> bool:
        return (self.directory / _MARKERS[0]).exists()

    def list_blocks(self, collection: str) -> list[Path]:
        """Return the collection's blocks, without hidden files such as macOS's `._*`."""
        return sorted((self.directory / collection).glob("[!.]*.npz"))

    def get_path(self, collection: str, name: str) -> Path:
        return self.directory / collection / f"{name}.npz"

    def open_collection(self, collection: str) -> Path:
        """Create the collection's directory and the format marker, and return the directory."""
        directory = self.directory / collection
        try:
            directory.mkdir(parents=True, exist_ok=True)
            (self.directory / _MARKERS[-1]).open("a").close()
        except OSError as error:
            raise self._build_write_error(error) from error
        return directory

    def write(self, collection: str, name: str, arrays: dict, *, durable: bool = False) -> None:
        """Write a block. A `durable` one is flushed to disk, since it cannot be recomputed."""
        self.open_collection(collection)
        try:
            with (
                write_atomically(self.get_path(collection, name), durable=durable) as path,
                path.open("wb") as file,
            ):
                np.savez(file, **arrays)
        except OSError as error:
            raise self._build_write_error(error) from error

    def lock(self, collection: str) -> FileLock:
        return FileLock(self.open_collection(collection) / "lock")

    def _build_write_error(self, error: OSError) -> StoreError:
        return StoreError(
            f"Cannot write to the store {self.directory}: {error.strerror}. "
            "Its existing blocks are intact; fix the cause and run again."
        )


def read_block(path: Path, names: Iterable[str] | None = None) -> Arrays | None:
    """Return the named arrays (default: all), or `None` if one is missing or corrupt."""
    try:
        with zipfile.ZipFile(path) as archive:
            if names is None:
                names = [name.removesuffix(".npy") for name in archive.namelist()]
            return {name: _read_array(archive, name) for name in names}
    except PermissionError:
        raise
    except Exception:  # corruption raises any of a dozen errors of zipfile's and NumPy's
        return None


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read():  # the checksum is compared at the member's end
            raise zipfile.BadZipFile(name)
    return array
