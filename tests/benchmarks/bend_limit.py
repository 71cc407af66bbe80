"""Compare values of `MAX_BEND_PER_STEP` on the fitting part of OddBench, among the tables whose scales it changes.

uv run python -m tests.benchmarks.bend_limit DATA
"""

import sys
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

from bayesad import InputError
from bayesad.stats.robust import shifted_log
from bayesad.tables.layout import Layout
from tests.benchmarks.running import data_folder
from tests.benchmarks.scorecard import by_detector, by_trial, summary
from tests.benchmarks.trials import tables_in, trials_of

LIMITS = [0.1, 0.3, 1.0, np.inf]


def with_limit(limit, function, *arguments):
    with patch.object(shifted_log, "MAX_BEND_PER_STEP", limit):
        return function(*arguments)


def is_changed(path):
    try:
        rows = pd.DataFrame(trials_of(path, 0)["clean"].rows)
        bends = [with_limit(limit, Layout.fit, rows).judged.scaling.bend for limit in (min(LIMITS), np.inf)]
    except (InputError, KeyError):
        return False
    return not np.array_equal(*bends)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    paths = list(filter(is_changed, tables_in(data_folder(sys.argv[1]) / "oddbench", "fitting")))
    judges = {limit: partial(with_limit, limit, partial(by_detector, "auto")) for limit in LIMITS}
    cards = {limit: summary(by_trial(judge, paths, ["mixed", "planted"]))[0] for limit, judge in judges.items()}
    print(f"{len(paths)} tables", pd.concat(cards).sort_index(level=1).round(4).to_string(), sep="\n")
