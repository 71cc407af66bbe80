"""Print a screening table as CSV: every benign biopsy, and one in ten of the malignant ones.

The data are the Wisconsin diagnostic breast cancer measurements that scikit-learn bundles, labelled by Wolberg, Street
and Mangasarian. Only the ten columns of means are kept.
"""

import sys

import pandas as pd
from sklearn.datasets import load_breast_cancer


def biopsies() -> pd.DataFrame:
    bundled = load_breast_cancer(as_frame=True)
    table = bundled.data.iloc[:, :10].rename(columns=lambda name: name.removeprefix("mean "))
    table.insert(0, "biopsy", [f"B{number:03}" for number in table.index])
    table["malignant"] = 1 - bundled.target
    return table[(table["malignant"] == 0) | (table["malignant"].cumsum() % 10 == 0)].reset_index(drop=True)


if __name__ == "__main__":
    biopsies().to_csv(sys.stdout, index=False)
