"""Write a small file of today's format for each kind of model, and the answers that it must go on giving.

    uv run python -m tests.store.write_files

Files of a released format are never written again.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesad import Detector, Monitor, load
from bayesad import models as bayesian
from bayesad.classical import HotellingT2
from bayesad.monitoring import ControlChart
from tests.meaning import FOR_IMAGES, FOR_TEXT, NOTES, ODD_NOTE, plain_network

FOLDER = Path(__file__).parent
SAVEABLE = "gaussian mixture student contamination hotelling mahalanobis knn lof kde ocsvm pca autoencoder hopfield"
SAVEABLE += " gan compression"


def table(n):
    """Made from a formula, so that it does not depend on a random number generator."""
    steps = np.arange(n)
    wobble = [np.sin(steps**2 * root) + np.sin(steps**3 * root) for root in (2**0.5, 3**0.5, 5**0.5)]
    mode = np.where(steps % 40 < 25, "run", "idle")
    columns = {"flow": wobble[0] + 4 * (mode == "run") + 3 * np.sin(steps / 2), "wear": np.exp(wobble[1]), "mode": mode}
    return pd.DataFrame(columns).assign(crew=np.where(wobble[2] > 0, "day", "night"))


def wider(n):
    """`table` with times, a constant, a number to use as context, and a limit of detection."""
    rows = table(n)
    return rows.assign(
        when=pd.date_range("2024-03-01", periods=n, freq="h"),
        gain=7.0,
        age=20 + np.arange(n) * 37 % 60,
        lead=rows["wear"].shift(5, fill_value=1.0).astype(object).mask(lambda wear: wear < 0.4, "<0.4"),
    )


def related(rows):
    return rows.assign(total=rows["flow"] + rows["wear"], state=rows["mode"].map({"run": "on", "idle": "off"}))


def two_groups(n):
    """Plain clusters, of which the first 15% of the rows make up one."""
    flow, wear = ndtri((np.arange(1, n + 1) * [[2**0.5], [3**0.5]]) % 1)
    return pd.DataFrame({"flow": flow, "wear": wear + 9 * (np.arange(n) < 0.15 * n)})


def visits(rows):
    patient = rows.index // 4
    return rows.assign(patient=[f"p{number}" for number in patient], flow=rows["flow"] / 3 + 3 * np.sin(patient**2))


def results(rows):
    lines = visits(rows).melt(["patient", "when", "age"], ["flow", "wear", "mode"], "test")
    return lines.assign(unit=lines["test"].map({"flow": "l/s", "wear": "mm"})).sort_values(["when", "test"])


def plant(rows):
    wind = np.cos(rows.index**2.0)
    return rows.assign(
        wind=wind,
        power=np.tanh(4 * wind) + 0.01 * np.sin(rows.index**3.0),
        heading=(9 * rows["wear"] - 20) % 360,
        unit=1,
    )


def batches(rows):
    return rows.assign(unit=rows.index // 25, flow=rows["flow"] / 9 + rows.index % 25)


def misentered(n):
    """Visits with some heights in metres, a typed unit, a misspelt level and a wrong year."""
    steps = np.arange(n)
    height = (170 + 9 * np.sin((steps // 6) ** 2.0) + np.sin(steps**2.0)).round(1) / np.where(steps % 11, 1, 100)
    date = pd.Timestamp("2024-01-01") + pd.to_timedelta(steps // 6 * 3 + steps % 6 * 30 + steps % 4, "D")
    rows = table(n)[["mode"]].assign(patient=steps // 6, date=date, height=height.astype(object))
    rows.loc[n - 3, "date"] -= pd.DateOffset(years=1)
    rows.loc[n - 7, "height"] = "5'7"
    rows.loc[n - 8, "mode"] = "idel"
    return rows


def images(n):
    return np.sin(np.arange(n * 16.0) ** 2).reshape(n, 4, 4) + np.eye(4)


def worded(n):
    steps = np.arange(n)
    return table(n)[["flow"]].assign(
        note=[NOTES[row**3 % len(NOTES)] for row in range(n)], event=np.array(["open", "read", "close"])[steps % 3]
    )


def wide(n):
    return np.sin(np.arange(n * 351.0) ** 2).reshape(n, -1) + np.outer(np.sin(np.arange(n) ** 3.0), np.arange(351) % 3)


def photographs(n):
    return list(np.round(128 + 40 * np.sin(np.arange(n * 48.0) ** 2)).astype(np.uint8).reshape(n, 4, 4, 3))


def batch(name):
    """Rows that run from ordinary to far out, with an empty cell and an unseen level."""
    if "photographs" in name:
        return [*photographs(23)[12:], 255 * np.eye(4, dtype=np.uint8)]
    if "proofread" in name:
        return misentered(252)[240:]
    if "factors" in name:
        return wide(42)[30:] * np.geomspace(1, 9, 12)[:, None]
    if "words" in name:
        return worded(42)[30:].replace({"note": {NOTES[33**3 % len(NOTES)]: ODD_NOTE}, "event": {"read": "open"}})
    if "images" in name:
        return images(52)[40:] * np.geomspace(1, 9, 12)[:, None, None]
    rows = wider(212)[200:].assign(wear=lambda frame: frame["wear"].mask(frame.index == 203) * np.geomspace(1, 50, 12))
    if "plant" in name or "fleet" in name or "batches" in name:
        return batches(rows) if "batches" in name else plant(rows)
    if "entities" in name or "long" in name:
        return visits(rows) if "entities" in name else results(rows)[-12:].reset_index(drop=True)
    if "wider" in name:
        rows.loc[201, "crew"] = "relief"
        rows.loc[202, "gain"] = 8.0
        rows.loc[204, "age"] = 600
    return (
        related(rows).assign(total=lambda frame: frame["total"] + (frame.index == 202)) if "related" in name else rows
    )


@plain_network()
def answers(model, name):
    rows = batch(name)
    if "model-tail" in name:
        found = {"p_value": model.p_value(rows["wear"], rows[["flow"]]).tolist()}
    elif "model-" in name:
        found = {"score": model.score_samples(rows).tolist()}
    elif isinstance(model, ControlChart):
        found = model.assess(rows).table.to_dict("list")
    elif isinstance(model, Monitor):
        found = {"rows_seen": model.state_.rows_seen} | model.run(rows, resume=True).table.to_dict("list")
    else:
        fixed = model.assess(rows, rate=0.05).table
        found = fixed[["score", "p_value", "probability", "lower", "upper", "t2", "reason"]].to_dict("list")
        found["anomaly_probability"] = model.anomaly_probability(rows).tolist()
        found["batch_probability"] = model.assess(rows).table["probability"].tolist()
        found["labelled_probability"] = model.assess(rows, labels=[*[np.nan] * 10, 0, 1]).table["probability"].tolist()
    return found


def models():
    numbers = ["crew", "mode"]
    yield "default", Detector(context=["mode"]).fit(table(80))
    yield "labelled", Detector().fit(table(80), labels={3: 1, 9: 0})
    yield "methods", Detector("gaussian+knn+pca", clean=True, ignore=numbers).fit(table(30))
    yield "plain", Detector(ignore=numbers, prior_rate=0.1).fit(table(150))
    yield "wider", Detector(context=["age", "mode"]).fit(wider(150))
    yield "wider-reference", Detector(clean=True, prior_rate=0.02).fit(wider(100))
    yield "labelled-reference", Detector(clean=True, ignore=numbers).fit(table(60), labels={3: 1})
    yield "related", Detector().fit(related(table(200)))
    yield "grouped", Detector().fit(two_groups(300), labels={0: 1})
    yield "entities", Detector(clean=True, entity="patient", rules=["wear < 30"], missing=[-9]).fit(visits(wider(120)))
    yield "long", Detector(context=["age"], entity="patient", long=("test", "value")).fit(results(wider(60)))
    yield "proofread", Detector(entity="patient").fit(misentered(240))
    yield "classical", Detector(HotellingT2(), ignore=["mode"]).fit(table(30))
    yield "own-posterior", Detector(bayesian.ContaminationMixture(bayesian.Gaussian()), ignore=numbers).fit(table(30))
    yield "images", Detector("pca", clean=True).fit(images(40))
    yield "factors", Detector("mahalanobis").fit(wide(30))
    with plain_network():
        yield "words", Detector(clean=True, roles={"event": "event"}, embedding=FOR_TEXT).fit(worded(30))
        yield "photographs", Detector(clean=True, embedding=FOR_IMAGES).fit(photographs(12))
    for place, name in enumerate(SAVEABLE.split()):
        yield f"method-{name}", Detector(name, clean=place % 2 == 0, ignore=["mode"]).fit(table(30))
    for name, monitor, rows in [
        ("monitor", Monitor(context=["mode"], ignore=["crew"]), table(200)),
        ("monitor-adaptive", Monitor(0.05, ignore=[*numbers, "age", "lead"], adaptive=True), wider(200)),
    ]:
        monitor.fit(rows[:180]).run(rows[180:], resume=True)
        yield name, monitor
    rows = plant(wider(900)).assign(flow=lambda frame: frame["flow"] + 30 * (frame.index >= 500))
    monitor = Monitor(ignore=[*numbers, "age", "lead"]).fit(rows[:500])
    monitor.run(rows[500:], resume=True)._event_lines(monitor.state_)
    yield "monitor-plant", monitor
    yield (
        "monitor-fleet",
        Monitor(entity="unit", ignore=[*numbers, "age", "lead"]).fit(
            plant(wider(200)).assign(unit=lambda frame: frame.index % 3)
        ),
    )
    lines = results(wider(200)).query("test != 'mode'")[["when", "test", "value"]]
    yield (
        "monitor-states",
        Monitor(ignore=numbers).fit(table(200).assign(wear=lambda rows: rows["wear"] + 90 * (rows["mode"] == "run"))),
    )
    yield "monitor-long", Monitor(long=("test", "value")).fit(lines)
    yield "monitor-batches", Monitor(entity="unit", ignore=[*numbers, "age", "lead"]).fit(batches(wider(200)))
    rows = table(80)
    yield "model-gaussian", bayesian.Gaussian(prior=bayesian.Prior(mean={"flow": 2})).fit(rows)
    yield (
        "model-regression",
        bayesian.ContaminationMixture(bayesian.Regression("student")).fit(rows, "flow", entity="crew"),
    )
    yield (
        "model-formula",
        bayesian.Regression(formula="flow ~ bs(wear, df=3) + center(log(wear + 9)):I(wear > 1)").fit(rows),
    )
    yield "model-tail", bayesian.GeneralizedPareto().fit(rows["wear"], covariate=rows[["flow"]])
    yield "chart-xbar", ControlChart(value="wear", subgroup=2).fit(rows)
    yield "chart-t2", ControlChart("t2", value=["flow", "wear"]).fit(rows)
    yield "monitor-resaved", load(FOLDER / "format-1-monitor.bayesad")


def consent_for(model):
    """Only what the model cannot be saved without, so that the files hold fingerprints too."""
    if isinstance(model, Detector):
        return {"keep_rows": model.keeps_rows_ or model.fitted_.layout.judged.one_sided.any()}
    if isinstance(model, ControlChart):
        return {}
    return {"keep_levels": isinstance(model, Monitor) and model.fitted_.entity is not None}


def save_small(model, name):
    """Save with a few of the posterior draws, which would otherwise be most of the file."""
    path = FOLDER / "draft.npz"
    model.save(path, **consent_for(model))
    kept = {960: 10, 1000: 10, 2000: 12, 4000: 12}
    with np.load(path) as archive:
        arrays = {key: array[: kept.get(len(array))] if array.ndim else array for key, array in archive.items()}
    np.savez_compressed(path, **arrays)
    return path.rename(FOLDER / f"format-{json.loads(arrays['description'].item())['format']}-{name}.bayesad")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, model in models():
        path = save_small(model, name)
        path.with_suffix(".json").write_text(json.dumps(answers(load(path), name)) + "\n")
