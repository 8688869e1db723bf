"""Credit-card transactions of Worldline and the ULB Machine Learning Group (ODbL).

Dal Pozzolo et al., 2015. `data/raw/creditcard.parquet` is a sample of this table.
"""

import pandas as pd

from qklab.data.download import fetch

FEATURES = [f"V{k}" for k in range(1, 29)]
_URL = "https://storage.googleapis.com/download.tensorflow.org/data/creditcard.csv"
_SHA256 = "76274b691b16a6c49d3f159c883398e03ccd6d1ee12d9d8ee38f4b4b98551a89"


def load_creditcard() -> pd.DataFrame:
    """Return all 284,807 rows in file order, with the columns `Time`, `FEATURES` and `Class`.

    `Time` has a timedelta dtype, which excludes it from the features. `Class` is 1 for a fraud.
    """
    table = pd.read_csv(fetch("creditcard.csv", _URL, _SHA256))
    return table[["Time", *FEATURES, "Class"]].assign(Time=pd.to_timedelta(table["Time"], "s"))
