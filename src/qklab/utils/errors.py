"""The error of one row, which names that row's index in the caller's table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np


class RowError(ValueError):
    """A refusal of the row whose parameter values are `values`. `template` starts with "{row}".

    The code that raises it sees only a batch of encoded rows. A kernel then sets `encode`, and
    each public method calls `locate`, so that the outermost one's index is reported.
    """

    def __init__(self, values: np.ndarray, index: int, template: str) -> None:
        super().__init__(values, index, template)
        self.values, self.template, self.location = values, template, f"Row {index}"
        self.encode: Callable[[np.ndarray], np.ndarray] | None = None

    def __str__(self) -> str:
        return self.template.format(row=self.location)

    def locate(self, tables: dict[str, Any]) -> None:
        """Name the first row of `tables` that has these values; a projected row has none."""
        self.location = "A row"
        for name, table in tables.items() if self.encode else ():
            with suppress(ValueError, TypeError, IndexError):  # a table of other columns
                encoded = self.encode(np.atleast_2d(table))  # type: ignore[misc]
                if len(indices := np.flatnonzero((encoded == self.values).all(axis=1))):
                    self.location = f"Row {indices[0]}" + ("" if name == "X" else f" of {name}")
                    return


@contextmanager
def attach_encoder(encode: Callable[[np.ndarray], np.ndarray]) -> Iterator[None]:
    """Give a `RowError` the map from a table's rows to parameter values."""
    try:
        yield
    except RowError as error:
        error.encode = encode
        raise
