"""Wrong entries: misspelt levels, other units, mistyped dates, the causes of slips, and the probabilities of cells.

    uv run python -m tests.benchmarks.proofreading --data DATA

The studies use the held-out named tables. `spelling_weights` and `cause_weights`, when they are named, fit those
regressions to the other tables and write them into the package.
"""

import json
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from bayesad import Detector, InputError, read_table
from bayesad.files.parsing.numbers import as_text
from bayesad.posterior.amortised.simulator import log_uniform
from bayesad.posterior.cells.causes import exchange_candidates, factor_candidates
from bayesad.posterior.constants import fitted_constants
from bayesad.posterior.proofreading.spelling import edits, misspelt, near_levels
from bayesad.stats.logistic import fit_logistic
from bayesad.stats.units import DECIMAL_FACTORS, UNIT_FACTORS
from bayesad.tables.kinds.levels import Levels, level_keys
from bayesad.tables.roles import guess_role
from tests import clinic
from tests.benchmarks.clinical import reliability
from tests.benchmarks.running import run_studies
from tests.benchmarks.trials import tables_in, trials_of
from tests.support import ROOT

SEED = 1000
PART = "held-out"


def _over(trial, paths):
    return pd.concat(Parallel(-1)(map(delayed(trial), paths)), ignore_index=True)


def _rng(path, seed):
    return np.random.default_rng([seed, zlib.crc32(path.stem.encode())])


def _fitted(features, truth, counts=1.0):
    design = features.to_numpy(float)
    blocks = np.zeros(design.shape[1], int)
    fit = fit_logistic(
        design, np.zeros(len(design)), counts * truth.to_numpy(float), blocks, np.array([9.0]), 1, 1, counts
    )
    return dict(zip(features, fit.mean.round(3).tolist(), strict=True))


def with_misspellings(column, rng):
    """A third of the columns get a few misspellings, of which some are habits."""
    written = column.copy()
    n_misspellings = (rng.random() < 1 / 3) * (1 + rng.poisson(len(column) * log_uniform(rng, 0.0005, 0.005)))
    for row in rng.integers(len(column), size=n_misspellings):
        word = column[row].lower()
        change = rng.choice([-1, 0, 1])
        # People seldom mistype a first letter.
        start = int(rng.random() < 0.7)
        options = [text for text, place in edits(word) if len(text) - len(word) == change and place >= start]
        if len(word) > 2 and options:
            alike = np.flatnonzero(column == column[row])
            count = min(rng.geometric(0.25) if rng.random() < 0.25 else 1, len(alike) // 4)
            written[rng.permutation(alike)[:count]] = rng.choice(options)
    return written


def _categories(path, seed):
    """Each category of a table, as it is and with misspellings."""
    rng = _rng(path, seed)
    for name, column in pd.read_parquet(path).items():
        if column.dtype.kind not in "biuf" and guess_role(name, column, True)[0] == "category":
            yield as_text(column), with_misspellings(as_text(column), rng)


def spelling_weights(data):
    def pairs(path):
        found = [pd.DataFrame()]
        for seed in range(3):
            for column, written in _categories(path, seed):
                keys = level_keys(written)
                features = near_levels(keys.value_counts(), Levels.fit(written, len(written)))
                true_pairs = set(zip(keys, level_keys(column), strict=True))
                found.append(features.assign(truth=features.index.isin(true_pairs)))
        return pd.concat(found)

    table = _over(pairs, tables_in(data / "named", "fitting"))
    weights = _fitted(table.drop(columns="truth"), table["truth"], np.exp(table["own rows"].to_numpy()))
    (ROOT / "bayesad/posterior/proofreading/spelling.json").write_text(json.dumps(weights, indent=1) + "\n")
    return weights


def spelling(data):
    def cells(path):
        found = [pd.DataFrame()]
        for seed in range(SEED, SEED + 3):
            for column, written in _categories(path, seed):
                listed = misspelt(written, Levels.fit(written, len(written)), fitted_constants("proofreading/spelling"))
                suggested = listed.lines.set_index("row")["suggested"].reindex(column.index)
                is_wrong = level_keys(written).fillna("") != level_keys(column).fillna("")
                probability = listed.by_row(len(column))
                found.append(
                    pd.DataFrame({"probability": probability, "wrong": is_wrong, "right": suggested == column})
                )
        return pd.concat(found)

    table = _over(cells, tables_in(data / "named", PART))
    flagged = table[table["probability"] >= 0.5]
    return {
        "found": flagged["wrong"].sum() / table["wrong"].sum(),
        "flagged cells whose suggestion is right": flagged["right"].mean(),
        "sound cells flagged": (~flagged["wrong"]).sum() / len(table),
        "stated": reliability(table["probability"], table["wrong"]),
    }


def _trials(path, seed):
    """A table as it is, with slips that have a name, and with errors that have none."""
    trials = trials_of(path, seed, unit_factors=UNIT_FACTORS + DECIMAL_FACTORS)
    for setting in [setting for setting in ("clean", "planted", "other") if setting in trials]:
        try:
            yield setting, trials["clean"].rows, Detector(n_jobs=1).fit(trials[setting].rows).assess()
        except InputError:
            continue


def _is_right(suggested, truth):
    """Of 2.2 and 2.54, or of 88.4 and 100, the one is not the other."""
    return np.isclose(
        pd.to_numeric(suggested, errors="coerce"), pd.to_numeric(truth, errors="coerce"), rtol=0.02, atol=0
    )


def cause_weights(data):
    def candidates(path):
        found = [pd.DataFrame()]
        for setting, clean, assessment in (trial for seed in (0, 1) for trial in _trials(path, seed)):
            positions = np.flatnonzero(assessment.table["probability"] >= 0.5)
            if assessment.fitted.results or not len(positions):
                continue
            # Errors that have no name, such as a square, are taken to be a quarter of all.
            weight = 1 / 3 if setting == "other" else 1.0
            judged, rows = assessment._explanations.judged(positions)
            owners = assessment.fitted.layout.judged.owners
            places = np.flatnonzero(np.isin(judged.entries.row, rows))
            entries = judged.entries[places]
            row_of = positions[pd.Index(rows).get_indexer(entries.row)]
            for kind, candidates_of in ("factor", factor_candidates), ("exchange", exchange_candidates):
                table = candidates_of(assessment.fitted.cell_model, entries, judged.verdicts[places])
                table = table.sample(min(len(table), 12), random_state=0)
                truth = [clean[owners[entries.series[cell]].name].iloc[row_of[cell]] for cell in table["cell"]]
                found.append(
                    table.assign(kind=kind, truth=_is_right(table["suggested"], pd.Series(truth)), weight=weight)
                )
        return pd.concat(found)

    table = _over(candidates, tables_in(data / "named", "fitting"))
    weights = {
        kind: _fitted(
            part.loc[:, "intercept":].drop(columns=["kind", "truth", "weight"]).dropna(axis=1),
            part["truth"] == 1,
            part["weight"].to_numpy(),
        )
        for kind, part in table.groupby("kind")
    }
    (ROOT / "bayesad/posterior/cells/causes.json").write_text(json.dumps(weights, indent=1) + "\n")
    return {kind: str(of_kind) for kind, of_kind in weights.items()}


def causes_and_cells(data):
    def trial(path):
        found = [pd.DataFrame()]
        for setting, clean, assessment in _trials(path, SEED):
            named = assessment.suggestions
            is_number = pd.to_numeric(named["suggested"], errors="coerce").notna().to_numpy()
            named = named[assessment.table["flag"][named.index].to_numpy() & is_number]
            truth = pd.Series([clean.at[row, name] for row, name in named["column"].items()], dtype=object)
            is_exchange = named["cause"].astype(str).str.contains("exchanged").to_numpy()
            found.append(
                pd.DataFrame(
                    {
                        "right": _is_right(named["suggested"], truth),
                        "exchange": is_exchange,
                        "other": setting == "other",
                    }
                )
            )
            if setting == "planted":
                cells = assessment.cells
                is_wrong = ((assessment.rows.table != clean) & clean.notna())[cells.columns].to_numpy(
                    bool, na_value=False
                )
                is_listed = is_wrong | (cells.to_numpy() > 0.05)
                found.append(pd.DataFrame({"probability": cells.to_numpy()[is_listed], "wrong": is_wrong[is_listed]}))
        return pd.concat(found)

    table = _over(trial, tables_in(data / "named", PART))
    cells = table.dropna(subset="probability")
    named = table.dropna(subset="right")[["right", "exchange", "other"]].astype(bool)
    figures = {"cells, stated": reliability(cells["probability"], cells["wrong"].astype(float))}
    for kind, part in (
        ("all causes", named),
        ("exchanges", named[named["exchange"]]),
        ("without other errors", named[~named["other"]]),
    ):
        figures |= {f"{kind}, named": len(part), f"{kind}, right": part["right"].mean()}
    return figures | {"wrong cells": cells["wrong"].sum()}


def with_wrong_dates(dates, rng, count):
    """The dates with a wrong year in some rows and day and month exchanged in others, and which rows those are."""
    dates = dates.copy()
    rows = rng.permutation(np.flatnonzero(dates.notna()))[:count]
    for row in rows:
        date = dates[row]
        if date.day <= 12 and date.day != date.month and rng.random() < 0.7:
            dates[row] = date.replace(month=date.day, day=date.month)
        else:
            dates[row] = date + pd.DateOffset(years=int(rng.choice([-1, -1, 1, 1, -2, 10])))
    return dates, rows


def dates(data):
    """The real visits of two studies. Those of pbcseq.csv are days from entry, which is given a date at random."""
    rng = np.random.default_rng(SEED)
    liver = read_table(data / "medical/pbcseq.csv")
    days = rng.integers(3650, size=liver["id"].max() + 1)[liver["id"]] + liver["day"]
    liver = liver.drop(columns="day").assign(date=pd.Timestamp("1974-01-01") + pd.to_timedelta(days, "D"))
    pilot = clinic.read_visits(data / "medical/cdisc_wide.csv.gz")
    figures = {}
    for name, (table, entity, time) in {
        "CDISC": (pilot, clinic.PATIENT, clinic.TIME),
        "liver": (liver, "id", "date"),
    }.items():
        found = []
        for count in 0, *[10] * 6:
            written, rows = with_wrong_dates(table[time], rng, count)
            listed = Detector(entity=entity).fit(table.assign(**{time: written})).assess().suggestions
            listed = listed[listed["column"] == time].reindex(table.index)
            is_right = (listed["suggested"] == table[time]).where(listed["suggested"].notna())
            lines = {"probability": listed["probability"].fillna(0), "wrong": table.index.isin(rows), "right": is_right}
            found.append(pd.DataFrame(lines))
        figures[f"{name}, flagged as it is"] = (found[0]["probability"] >= 0.5).sum()
        cells = pd.concat(found[1:])
        is_flagged = cells["probability"] >= 0.5
        figures[f"{name}, found"] = is_flagged[cells["wrong"]].mean()
        figures[f"{name}, suggestions that are right"] = cells["right"][is_flagged].astype(float).mean()
        figures[f"{name}, stated"] = reliability(cells["probability"], cells["wrong"])
    return figures


def units(data):
    """Real weights and heights, of which 2% to 30% are put into another unit."""
    rng = np.random.default_rng(SEED)
    people = read_table(data / "medical/davis.csv").drop(index=11)[["sex", "weight", "height"]].reset_index(drop=True)
    found = []
    for name, factor in [("weight", 2.2046), ("height", 1 / 2.54), ("height", 0.01)] * 8:
        is_wrong = rng.random(len(people)) < log_uniform(rng, 0.02, 0.3)
        written = people.assign(**{name: (people[name] * np.where(is_wrong, factor, 1)).round(2)})
        found.append(Detector().fit(written).assess().table.assign(wrong=is_wrong))
    rows = pd.concat(found)
    return {
        "found": rows["flag"][rows["wrong"]].mean(),
        "with the unit": rows["reason"][rows["wrong"]].str.contains("seems to be in").mean(),
        "sound rows flagged": rows["flag"][~rows["wrong"]].mean(),
    }


if __name__ == "__main__":
    run_studies(spelling, causes_and_cells, dates, units, on_request=[spelling_weights, cause_weights])
