import arviz as az
import numpy as np
import pytest
from scipy import stats

from bayesad import InputError
from bayesad.models import GeneralizedExtremeValue, GeneralizedPareto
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
    upper, lower = kind().fit(values, log_likelihood=True), kind(tail="lower").fit(5 - 1e6 * values)
    assert np.median(lower.return_level(5000)) == pytest.approx(5 - 1e6 * np.median(upper.return_level(5000)), rel=0.01)
    low, high = np.quantile(upper.return_level(5000), [0.01, 0.99])
    assert low < np.log(5000) < high
    assert np.median(upper.return_period(np.median(upper.return_level(5000)))) == pytest.approx(5000, rel=0.02)
    assert az.loo(upper.posterior_).p < 4


def test_clusters_are_found_and_count_once(rng):
    independent = rng.exponential(size=5003)
    # A moving maximum of four has extremal index 1/4, and the return levels of the series beneath it.
    clustered = np.lib.stride_tricks.sliding_window_view(independent, 4).max(axis=1)
    plain, declustered = GeneralizedPareto(3.5).fit(independent), GeneralizedPareto(3.5).fit(clustered)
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
