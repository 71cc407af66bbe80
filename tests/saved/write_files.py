"""Write a small file of today's format for each kind of model, and the answers that it must go on giving.

Run it once for each new format, and never again for an old one: uv run python -m tests.saved.write_files
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayesad import Detector, Monitor, load
from bayesad.storage import FORMAT

FOLDER = Path(__file__).parent


def table(n):
    """Made from a formula, so that it does not depend on a random number generator."""
    steps = np.arange(n)
    wobble = [np.sin(steps**2 * root) + np.sin(steps**3 * root) for root in (2**0.5, 3**0.5, 5**0.5)]
    mode = np.where(steps % 40 < 25, "run", "idle")
    columns = {"flow": wobble[0] + 4 * (mode == "run") + 3 * np.sin(steps / 2), "wear": np.exp(wobble[1]), "mode": mode}
    return pd.DataFrame(columns).assign(crew=np.where(wobble[2] > 0, "day", "night"))


def answers(model):
    rows = table(212)[200:].assign(wear=lambda own: own["wear"].mask(own.index == 203) * np.geomspace(1, 50, 12))
    if isinstance(model, Monitor):
        return model.run(rows, resume=True).table[["score", "p_value", "probability"]].to_numpy().tolist()
    found = model.assess(rows, rate=0.05).table
    return found[["score", "p_value", "probability", "lower", "upper", "t2"]].to_numpy().tolist()


def _with_few_draws(detector):
    flow = detector.flow_
    evidence = flow.calibration.evidence
    evidence = replace(evidence, log_ratios=evidence.log_ratios[:10], rates=evidence.rates[:10])
    detector.flow_ = replace(flow, calibration=replace(flow.calibration, evidence=evidence))
    return detector


if __name__ == "__main__":
    methods = "gaussian+hotelling+mahalanobis+knn+lof+kde+pca+autoencoder+hopfield"
    monitor = Monitor(context=["mode"], ignore=["crew"]).fit(table(180))
    monitor.run(table(200)[180:], resume=True)
    monitor.save(FOLDER / f"format-{FORMAT}-monitor.bayesad")
    for name, detector in {
        "default": Detector(context=["mode"]).fit(table(80)),
        "labelled": Detector().fit(table(80), labels={3: 1, 9: 0}),
        "methods": Detector(methods, clean=True, ignore=["crew", "mode"]).fit(table(30)),
    }.items():
        _with_few_draws(detector).save(FOLDER / f"format-{FORMAT}-{name}.bayesad", keep_rows=True)
    for path in FOLDER.glob(f"format-{FORMAT}-*.bayesad"):
        path.with_suffix(".json").write_text(json.dumps(answers(load(path))) + "\n")
