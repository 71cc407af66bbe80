import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesad import InputError
from bayesad.models import GeneralizedExtremeValue, GeneralizedPareto, analyse_extremes
from tests.support import shared_table


def assert_well_inside(draws, published):
    assert 0.25 < (np.asarray(draws) < published).mean() < 0.75


def test_rain_matches_coles():
    model = GeneralizedPareto(30).fit(shared_table("extremes/rain.csv"))
    assert model.n_exceedances_ == 152
    assert_well_inside(model.posterior_["posterior"]["scale"], 7.44)
    assert_well_inside(model.posterior_["posterior"]["shape"], 0.18)
    assert_well_inside(model.return_level(100 * 365), 106)


def test_port_pirie_matches_coles():
    model = GeneralizedExtremeValue().fit(shared_table("extremes/portpirie.csv"))
    for name, published in {"location": 3.87, "scale": 0.198, "shape": -0.05}.items():
        assert_well_inside(model.posterior_["posterior"][name], published)
    assert_well_inside(model.return_level(100), 4.688)


def test_danish_losses_have_the_published_shape():
    model = GeneralizedPareto(10).fit(shared_table("extremes/danish.csv"))
    assert_well_inside(model.posterior_["posterior"]["shape"], 0.50)


def test_p_values_go_beyond_the_largest_value(rng):
    law = stats.t(4)
    model = GeneralizedPareto().fit(law.rvs(20_000, random_state=rng))
    chances = np.array([0.3, 1e-2, 1e-3, 1e-5])
    ratios = model.p_value(law.isf(chances)) / chances
    assert (np.abs(np.log(ratios)) < np.log([1.05, 1.2, 1.5, 4])).all()


def test_the_automatic_threshold_rises_above_a_bulk_of_another_law(rng):
    values = np.r_[rng.uniform(0, 10, 4500), 10 + stats.genpareto(0.3).rvs(500, random_state=rng)]
    model = GeneralizedPareto().fit(rng.permutation(values))
    # The scan starts at 1,250 exceedances, and each rung has about a fifth fewer than the last.
    assert 500 / 1.3**2 < model.n_exceedances_ < 500 * 1.3
    assert model.summary().loc["shape", "lower"] < 0.3 < model.summary().loc["shape", "upper"]


@pytest.mark.parametrize("kind", [GeneralizedPareto, lambda **options: GeneralizedExtremeValue(50, **options)])
def test_the_lower_tail_mirrors_the_upper_in_any_units(kind, rng):
    values = rng.exponential(size=3000)
    upper = kind().fit(values, log_likelihood=True)
    lower = kind(tail="lower").fit(5 - 1e6 * values)
    assert np.median(lower.return_level(5000)) == pytest.approx(5 - 1e6 * np.median(upper.return_level(5000)), rel=0.01)
    low, high = np.quantile(upper.return_level(5000), [0.01, 0.99])
    assert low < np.log(5000) < high
    assert np.median(upper.return_period(np.median(upper.return_level(5000)))) == pytest.approx(5000, rel=0.02)
    assert az.loo(upper.posterior_).p < 4


def test_clusters_are_found_and_count_once(rng):
    independent = rng.exponential(size=5003)
    # A moving maximum of four has extremal index 1/4, and the return levels of the series beneath it.
    clustered = np.lib.stride_tricks.sliding_window_view(independent, 4).max(axis=1)
    plain = GeneralizedPareto(3.5).fit(independent)
    declustered = GeneralizedPareto(3.5).fit(clustered)
    assert (plain.run_length_, declustered.extremal_index_) == (0, pytest.approx(0.25, abs=0.06))
    assert np.median(declustered.return_level(5000)) == pytest.approx(np.median(plain.return_level(5000)), rel=0.05)


def test_sorted_values_are_not_one_cluster(rng):
    assert GeneralizedPareto().fit(np.sort(rng.exponential(size=500))).run_length_ == 0


@pytest.mark.parametrize(("threshold", "count"), [(1000, "0 exceedances"), (98.5, "1 exceedance,")])
def test_too_few_extremes_gives_the_count_and_a_workable_threshold(threshold, count, rng):
    with pytest.raises(InputError, match=f"{count}.*A threshold of 69.5 leaves 30"):
        GeneralizedPareto(threshold).fit(rng.permutation(100))


def test_too_few_blocks_gives_the_count(rng):
    with pytest.raises(InputError, match="There are 3 block maxima"):
        GeneralizedExtremeValue(100).fit(rng.normal(size=350))


def test_fremantle_has_both_of_its_trends_and_rejects_the_stationary_model():
    table = shared_table("extremes/fremantle.csv")
    summary = analyse_extremes(table, covariate=["Year", "SOI"]).model.summary()
    for name, published in {"trend[Year]": 0.0021, "effect[SOI]": 0.055, "scale": 0.121, "shape": -0.15}.items():
        assert abs(summary["median"][name] - published) < 0.15 * (summary["upper"] - summary["lower"])[name]
    assert analyse_extremes(table, "SeaLevel").findings()[0].startswith("The data reject the stationary model")
    assert "Do not rely on the levels" in analyse_extremes(table, "SeaLevel", trend=False).findings()[1]


def test_wooster_has_a_season_and_its_plots_show_the_fitted_peaks():
    result = analyse_extremes(shared_table("extremes/wooster.csv"), tail="lower", per_year=365)
    level, lower, upper = result.return_levels([100]).iloc[0]
    assert lower < -28 < upper and level == pytest.approx(-28, abs=4)
    scan = result.model.thresholds(result.series, result.covariates).set_index("threshold")
    assert scan["peaks"].iloc[np.abs(scan.index - result.model.threshold_).argmin()] == len(result.model.extremes_)


def test_a_season_and_a_trend_act_together(rng):
    days = pd.date_range("1990", "2019-12-31")
    shift = 3 * np.cos(2 * np.pi * days.day_of_year / 365.25) + 0.1 * (days.year - 2019)
    result = analyse_extremes(pd.Series(shift + rng.exponential(size=len(days)), days, name="heat"))
    truth = np.log(20 * np.exp(shift[-365:].to_numpy()).sum())
    _, lower, upper = result.return_levels([20]).iloc[0]
    assert lower - 0.2 < truth < upper + 0.2 and upper - lower < 2 and not result.is_stationary
    level = result.return_levels([20], at={"year": 2000})["level"].item()
    assert result.return_periods([level], at={"year": 2000}).iloc[0, 0] == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize(
    ("times", "per_year"),
    [
        (pd.date_range("1980", "1989-12-31").append(pd.date_range("2010", "2019-12-31")), 365.25),
        (pd.date_range("1980", "1980-06", freq="6h").append(pd.date_range("1990", "1990-06", freq="6h")), 1461),
        (pd.date_range("1950", "1969", freq="MS").append(pd.date_range("2000", "2019", freq="MS")), 12),
        (pd.bdate_range("2000", "2008"), 260.9),
        (pd.Timestamp("2000") + pd.to_timedelta(np.random.default_rng(0).uniform(0, 3652, 1000).round(), "D"), 100),
    ],
    ids=["daily", "six-hourly", "monthly", "weekdays", "events"],
)
def test_rates_count_the_time_observed(times, per_year, rng):
    result = analyse_extremes(pd.Series(rng.exponential(10, len(times)), times, name="rain"))
    _, lower, upper = result.return_levels([10]).iloc[0]
    assert result.per_unit == pytest.approx(per_year, rel=0.02) and lower < 10 * np.log(10 * per_year) < upper


def test_levels_of_a_positive_flow_stay_positive(rng):
    flows = pd.DataFrame({"year": range(1950, 2000), "flow": rng.gamma(1.5, size=50)})
    assert analyse_extremes(flows, tail="lower").return_levels([10, 1000]).min(axis=None) > 0
    assert analyse_extremes(flows, tail="lower", bound=None).return_levels([1000])["lower"].item() < 0


def test_the_r_largest_values_narrow_the_interval(rng):
    values = rng.exponential(size=40 * 200)
    one, five = (GeneralizedExtremeValue(200, r=r).fit(values).return_level(20_000) for r in (1, 5))
    assert five.std() < one.std() and np.quantile(five, 0.02) < np.log(20_000) < np.quantile(five, 0.98)
    as_columns = GeneralizedExtremeValue(r=5).fit(np.sort(values.reshape(40, 200))[:, -5:])
    np.testing.assert_allclose(as_columns.return_level(100), five)
