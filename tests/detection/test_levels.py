import numpy as np
import pandas as pd
import pytest

from bayesad import Detector, InputError
from bayesad.checks.levels import LevelComparison, LevelEvidence
from bayesad.stats.two_groups import RatePrior
from tests import clinic
from tests.support import shared_path, simulated_visits


@pytest.fixture(scope="module")
def study():
    visits = simulated_visits(np.random.default_rng(1), 200, 5)
    return visits.rename(columns={"patient": clinic.PATIENT, "site": clinic.SITE})


@pytest.fixture(scope="module")
def detector(study):
    return Detector(clean=True).fit(study)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("quarter spread", "too little spread"),
        ("wrong unit, one test", "as in another unit"),
        ("shift, one test", "is shifted"),
        ("lost correlations", "do not go together"),
        ("round numbers", "digit preference"),
        ("copies", "copied rows"),
        ("missing, one test", "is missing in"),
    ],
)
def test_a_site_with_a_fault_comes_first_with_its_reason(study, detector, fault, words, rng):
    table, site = clinic.with_odd_site(study, fault, rng, list("abcdef"))
    found = detector.assess(table).by(clinic.SITE)
    assert found.columns.tolist() == ["rows", "probability", "p_value", "reason"]
    assert found.index[0] == site and found["probability"].iloc[0] > 0.9 and words in found["reason"].iloc[0]
    assert found["probability"].iloc[1] < 0.5 and found["rows"].sum() == len(table)


@pytest.mark.parametrize("between", [0, 0.5])
def test_ordinary_levels_of_any_size_keep_the_error_rate(between, rng):
    """Rows share patients, and sites differ by `between` deviations."""
    verdicts = []
    for _ in range(20):
        site = np.repeat(np.arange(15), rng.integers(1, 40, 15))
        unit = np.repeat(np.arange(len(site)), 4)
        patient_means = between * rng.normal(size=(15, 4))[site] + rng.normal(size=(len(site), 4))
        values = patient_means[unit] + 0.3 * rng.normal(size=(len(unit), 4))
        verdicts.append(
            LevelEvidence.of(
                LevelComparison(values, values, np.isnan(values), site[unit], unit), RatePrior.of_mean(0.05)
            )
        )
    assert np.mean([verdict.probabilities >= 0.5 for verdict in verdicts]) < 0.02
    assert np.mean([verdict.p_values <= 0.05 for verdict in verdicts]) < 0.09


def test_levels_keep_their_spelling_and_an_empty_cell_is_in_none(rng):
    table = pd.DataFrame({"ward": ["North", "north ", "South", None, "East"] * 30, "x": rng.normal(size=150)})
    found = Detector().fit(table.assign(y=rng.normal(size=150), one="a")).assess()
    assert found.by("Ward")["rows"].to_dict() == {"North": 60, "South": 30, "East": 30}
    assert found.by("one")["probability"].isna().all()
    with pytest.raises(InputError, match="by names the column 'site'"):
        found.by("site")


def test_an_invented_site_is_found_in_a_real_study(rng):
    visits = clinic.dealt_at_random(clinic.read_visits(shared_path("medical/cdisc_wide.csv.gz")), rng)
    table, site = clinic.with_odd_site(visits, "quarter spread", rng)
    found = Detector().fit(table).assess().by(clinic.SITE)
    assert found.index[found["probability"] >= 0.5].tolist() == [site]
