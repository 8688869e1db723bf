"""Draw `data/raw/creditcard.parquet` from the full table: every fraud and 20,000 normal rows.

With a path as its argument it writes the whole table there instead, for `table.path`.
"""

import sys
from pathlib import Path

import numpy as np

from qklab.data.creditcard import FEATURES, load_creditcard

NORMAL_ROWS = 20_000

table = load_creditcard()
if len(sys.argv) > 1:
    table.to_parquet(sys.argv[1], index=False)
else:
    normal = np.random.default_rng(0).choice(table.index[table.Class == 0], NORMAL_ROWS, False)
    sample = table[(table.Class == 1) | table.index.isin(normal)]
    sample.astype(dict.fromkeys(FEATURES, "float32")).to_parquet(
        Path(__file__).parents[1] / "data/raw/creditcard.parquet",
        index=False,
        compression="zstd",
        use_dictionary=False,
    )
