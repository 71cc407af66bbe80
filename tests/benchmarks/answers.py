"""Record the answers of the public interface on a spread of tables, or compare two records.

A change that should move no answer is checked by recording on the commits before and after it:

    uv run python -m tests.benchmarks.answers record DATA before.json
    uv run python -m tests.benchmarks.answers compare before.json after.json
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from bayesad import Detector, Monitor, classical, diagnostics, models, read_table
from bayesad.graphs import node_table

METHODS = "gaussian mixture student contamination hotelling mahalanobis knn lof kde ocsvm iforest pca hopfield ensemble"


def _of_assessment(found):
    checks = found.diagnostics.table
    return found.table.to_dict("list") | {
        "p": [found.contamination.mean()],
        "checks": checks["value"].tolist(),
        "verdicts": checks["verdict"].tolist(),
        "groups": found.groups["size"].tolist(),
        "explain": found.explain(found.table["score"].idxmax())["deviations"].tolist(),
    }


def _labelled_tables(data):
    for path in [*sorted(data.glob("tabular/*.npz"))[::3], *sorted(data.glob("oddbench/*.npz"))[::30]]:
        with np.load(path) as file:
            rows = np.random.default_rng(0).permutation(len(file["y"]))[:1200]
            yield path.stem, pd.DataFrame(file["X"][rows].astype(float)).add_prefix("x"), file["y"][rows].astype(int)


def studies(data):
    """Pairs of (study, case) and that case's lists of answers."""
    for name, table, labels in _labelled_tables(data):
        found = Detector().fit(table).assess()
        asked = pd.Series(labels)[found.to_review(20)]
        reference = Detector(clean=True).fit(table[labels == 0][::2])
        yield ("mixed", name), _of_assessment(found)
        yield ("reference", name), _of_assessment(reference.assess(table))
        yield ("labels in fit", name), _of_assessment(Detector().fit(table, labels=asked).assess())
        yield (
            ("labels of a batch", name),
            {"probability": list(reference.assess(table, labels=asked).table.probability)},
        )
    hcv = read_table(data / "medical/hcvdat0.csv")
    for context in (), ("Age", "Sex"):
        found = Detector(ignore=["Category"], context=context).fit(hcv).assess()
        yield ("mixed", f"hcv {context}"), _of_assessment(found)
    yield ("evaluation", "hcv"), found.evaluate(~hcv["Category"].str.startswith("0")).metrics.to_dict("list")
    for name in METHODS.split():
        yield (f"method {name}", "hcv"), _of_assessment(Detector(name, ignore=["Category"]).fit(hcv[::3]).assess())
    for name in "galaxies", "acidity", "enzyme", "faithful", "newcomb":
        table = read_table(data / f"mixtures/{name}.csv")
        for model in (
            models.Gaussian(),
            models.GaussianMixture(),
            models.StudentMixture(),
            models.ContaminationMixture(),
        ):
            scores = model.fit(table).score_samples(table)
            waic = model.comparison_["waic"]
            yield ("models", f"{model.__class__.__name__} {name}"), {"density": list(scores), "waic": list(waic)}
        selection = diagnostics.select_model(table)
        yield ("selection", name), {"choice": [selection.sentence], "waic": list(selection.table["waic"])}
    for name in "rain", "portpirie":
        levels = models.analyse_extremes(read_table(data / f"extremes/{name}.csv")).return_levels()
        yield ("extremes", name), levels.to_dict("list")
    good, faulty = (read_table(next(data.glob(f"factory/tep/{name}.csv*"))) for name in ("d00", "d04_te"))
    for adaptive in False, True:
        yield ("monitor", str(adaptive)), Monitor(adaptive=adaptive).fit(good).run(faulty).table.to_dict("list")
    for chart in classical.HotellingT2(), classical.RobustDistance(), classical.MEWMA(), classical.PCAChart():
        yield ("classical", repr(chart)), {"statistic": np.ravel(chart.fit(good).statistic(faulty)).tolist()}
    yield ("graphs", "books"), node_table(read_table(data / "graphs/books/edges.csv")).to_dict("list")


def difference(before, after):
    """The largest change in a list of numbers, relative where they exceed 1; or the share of texts that changed."""
    if len(before) != len(after):
        return np.inf
    if not before or isinstance(before[0], str):
        return np.mean([old != new for old, new in zip(before, after, strict=True)] or [0])
    before, after = (np.nan_to_num(np.array(own, float), nan=-1) for own in (before, after))
    return np.max(np.abs(after - before) / np.maximum(np.abs(before), 1))


def compare(before, after):
    rows = [
        (*case.split(": "), name, difference(values, after[case][name]))
        for case, answers in before.items()
        for name, values in answers.items()
    ]
    table = pd.DataFrame(rows, columns=["study", "case", "answer", "change"])
    by_case = table.loc[table.groupby(["study", "case"], sort=False)["change"].idxmax()].groupby("study", sort=False)
    worst = table.loc[by_case["change"].idxmax()].set_index("study")
    return worst.assign(cases=by_case.size(), changed=by_case["change"].agg(lambda own: (own > 1e-6).sum()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    action = sys.argv[1]
    first = Path(sys.argv[2])
    second = Path(sys.argv[3])
    if action == "record":
        second.write_text(json.dumps({": ".join(key): own for key, own in studies(first)}, default=float))
    else:
        print(compare(*(json.loads(path.read_text()) for path in (first, second))).to_string())
