import numpy as np
import pytest
from scipy import stats

from bayesad import InputError
from bayesad.monitoring import capability
from tests.benchmarks import charts as studies


def test_the_interval_of_pp_is_the_chi_squared_one():
    values = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(100) + 0.5) / 100, 50))
    table = capability(values, 45, 56).table
    pp = 11 / 6 / values.std(ddof=1)
    expected = pp * np.sqrt(np.r_[99, stats.chi2.ppf([0.05, 0.95], 99)] / 99)
    assert table.loc["pp"].tolist() == pytest.approx(expected, rel=0.015)
    outside = stats.norm.cdf(np.array([-5, -6]) / values.std(ddof=1)).sum()
    assert table.loc["ppm", "estimate"] == pytest.approx(1e6 * outside)


def test_one_limit_gives_cpk_and_no_cp(rng):
    values = rng.normal(10, 1, 100)
    table = capability(values, lower=6).table
    assert table.loc[["cp", "pp"]].isna().all(axis=None)
    assert table.loc["ppk", "estimate"] == pytest.approx((values.mean() - 6) / 3 / values.std(ddof=1))


def test_skewed_measurements_get_a_tail_of_their_own(rng):
    law = stats.lognorm(0.5)
    study = capability(law.rvs(1000, random_state=rng), upper=4)
    assert study.table.loc["ppm", "estimate"] == pytest.approx(1e6 * law.sf(4), rel=0.6)
    assert study.stable and "skewed" in study.findings[0]


@pytest.mark.parametrize("fault", [np.arange(100) / 20, 8.0 * (np.arange(100) == 40)], ids=["drift", "spike"])
def test_a_special_cause_is_instability_and_not_skew(fault, rng):
    study = capability(rng.normal(20, 1, 100) + fault, 5, 40)
    assert not study.stable and study.verdict.startswith("The process is not stable")
    assert study.posterior.skewed < 0.5


@pytest.mark.parametrize(
    ("limits", "message"), [((5, 1), "not below the upper"), ((None, None), "needs a limit"), (("1", 5), "a number")]
)
def test_a_wrong_specification_is_refused(limits, message, rng):
    with pytest.raises(InputError, match=message):
        capability(rng.normal(size=30), *limits)


@pytest.mark.slow
def test_the_intervals_cover_and_stable_processes_are_called_so():
    assert min(studies.coverage(60).values()) > 0.75
