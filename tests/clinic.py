"""Trials on a study's laboratory results, which tests and benchmarks share. `visits` has one row for each."""

import numpy as np
import pandas as pd

from bayesad import read_table

PATIENT = "USUBJID"
SITE = "SITEID"
TIME = "LBDTC"
CHEMISTRY = [
    "ALB",
    "ALP",
    "ALT",
    "AST",
    "BILI",
    "BUN",
    "CA",
    "CHOL",
    "CK",
    "CL",
    "CREAT",
    "GGT",
    "GLUC",
    "K",
    "PHOS",
    "PROT",
    "SODIUM",
    "URATE",
]
TESTS = [*CHEMISTRY, "HGB", "HCT", "MCV", "RBC", "WBC", "PLAT"]


def read_visits(path):
    return read_table(path).sort_values([PATIENT, TIME], ignore_index=True)


def new_patients(visits, rng):
    patients = visits[PATIENT].unique()
    is_known = visits[PATIENT].isin(rng.permutation(patients)[: len(patients) * 3 // 5])
    return visits[is_known], visits[~is_known].reset_index(drop=True)


def later_visits(visits, count=4):
    is_early = visits.groupby(PATIENT).cumcount() < count
    return visits[is_early], visits[~is_early]


def with_swaps(visits, rng, tests=TESTS):
    """Each visit from the third on, after its earlier ones alone: once as it is, and once with another's results.

    `truth` is 0 and 1 for those, and NaN for the earlier visits.
    """
    earlier = visits.groupby(PATIENT).cumcount().to_numpy()
    last = np.repeat(np.flatnonzero(earlier >= 2), 2)
    rows = np.concatenate([np.arange(own - earlier[own], own + 1) for own in last])
    case = np.repeat(np.arange(len(last)), earlier[last] + 1)
    ends = np.cumsum(earlier[last] + 1) - 1
    batch = visits.iloc[rows].reset_index(drop=True).assign(**{PATIENT: case})
    truth = np.full(len(rows), np.nan)
    patient = pd.factorize(visits[PATIENT])[0]
    donors = [rng.choice(np.flatnonzero(patient != patient[own])) for own in last[1::2]]
    batch.loc[ends[1::2], tests] = visits.loc[donors, tests].to_numpy()
    truth[ends] = np.arange(len(last)) % 2
    return batch, truth


def with_slips(results, rng, count=80):
    """A long table in which some chemistry results are ten times too large or too small, and their positions."""
    values = pd.to_numeric(results["LBORRES"], errors="coerce")
    lines = rng.choice(np.flatnonzero(results["LBTESTCD"].isin(CHEMISTRY) & values.notna()), count, replace=False)
    spoilt = results.astype({"LBORRES": object})
    spoilt.loc[lines, "LBORRES"] = (values[lines] * rng.choice([0.1, 10], count)).round(6)
    return spoilt, lines


def dealt_at_random(visits, rng):
    sites = visits.groupby(PATIENT)[SITE].first()
    return visits.assign(**{SITE: visits[PATIENT].map(pd.Series(rng.permutation(sites), sites.index))})


def with_odd_site(visits, fault, rng, tests=TESTS):
    """The table with a fault at one site of 15 or more patients, and that site."""
    sizes = visits.groupby(SITE)[PATIENT].nunique()
    site = rng.choice(sizes.index[sizes >= 15])
    one = [str(rng.choice(tests))]
    visits, rows = visits.astype(dict.fromkeys(tests, float)), visits[SITE] == site
    columns = one if fault.endswith("one test") else tests
    own = visits[rows]
    values = own[columns]
    decimals = 2
    match fault.partition(",")[0]:
        case "quarter spread":
            values = values.mean() + (values - values.mean()) / 4
        case "wrong unit":
            values = values * rng.choice([18.0, 88.4, 10.0, 2.2]) ** rng.choice([-1, 1])
            decimals = 6
        case "shift":
            values = values + rng.choice([-1, 1]) * visits[columns].std()
        case "lost correlations":
            values = values.apply(lambda column: rng.permutation(column))
        case "round numbers":
            steps = 5 * values.apply(lambda column: 1 if (column.dropna() % 1 == 0).all() else 0.1)
            values = (values / steps).round() * steps
        case "copies":
            values = values.iloc[np.arange(len(values)) % (len(values) * 3 // 4)].set_axis(values.index)
        case "missing":
            values = values.mask(rng.random(values.shape) < 0.4)
    # Invented values keep the digits of real ones, so that those alone do not give them away.
    is_whole = [(visits[name].dropna() * scale).round(6).mod(1).eq(0).all() for name in columns for scale in (1, 10)]
    digits = [decimals if decimals > 2 else 2 - sum(is_whole[2 * j : 2 * j + 2]) for j in range(len(columns))]
    visits.loc[rows, columns] = values.round(dict(zip(columns, digits, strict=True)))
    return visits, site
