"""Whether real tables get the same flags as Parquet, and when they are saved as CSV and as xlsx.

uv run python -m tests.benchmarks.formats DATA/named
"""

import argparse
import io
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from bayesad import Detector, InputError, read_table
from tests.benchmarks.running import data_folder


def saved_forms(path):
    table = pd.read_parquet(path)
    book = io.BytesIO()
    # A sheet has no time zones.
    table.astype(dict.fromkeys(table.select_dtypes("datetimetz"), "str")).to_excel(book, index=False)
    return {"parquet": path.read_bytes(), "csv": table.to_csv(index=False).encode(), "xlsx": book.getvalue()}


def flags_of(content):
    """The number of rows and the flagged ones, or the refusal."""
    try:
        flags = Detector(n_jobs=1).fit(read_table(io.BytesIO(content))).assess().flag()
    except InputError as error:
        return str(error)
    return len(flags), tuple(np.flatnonzero(flags).tolist())


def compare(path):
    with warnings.catch_warnings(action="ignore"):
        answers = {name: flags_of(content) for name, content in saved_forms(path).items()}
    verdict = "differ" if len(set(answers.values())) > 1 else "refused" if isinstance(answers["csv"], str) else "same"
    return verdict, path.stem, answers


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=data_folder, help="a folder of .parquet files")
    found = Parallel(-1)(delayed(compare)(path) for path in sorted(parser.parse_args().tables.glob("*.parquet")))
    for verdict, name, answers in found:
        if verdict != "same":
            print(verdict, name, *(f"\n  {form}: {str(answer)[:150]}" for form, answer in answers.items()))
    print(dict(Counter(verdict for verdict, *_ in found)))
