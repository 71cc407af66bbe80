import numpy as np
import pytest

from bayesad import Detector, load
from bayesad.classical import HotellingT2, PCAChart, RobustDistance
from bayesad.classical.t2 import T2Distribution, T2Test
from tests.benchmarks.classical import ALPHAS, gaussian, mcd_rates, q_rates, t2_rates
from tests.support import shared_table


def assert_within_twofold(rates):
    assert np.all((rates > ALPHAS / 2) & (rates < 2 * ALPHAS)), rates


@pytest.mark.parametrize(("n_fits", "n", "d", "r"), [(20, 200, 20, 0), (8, 300, 10, 0.9), (10, 1500, 5, 0.5)])
@pytest.mark.slow
def test_t2_holds_its_rate_after_a_fit_with_empty_cells(rng, n_fits, n, d, r):
    assert_within_twofold(t2_rates(rng, n_fits, n, d, r, 0.3))


@pytest.mark.parametrize(("n", "d"), [(40, 5), (50, 20)])
def test_robust_distance_holds_its_rate_on_a_small_table(rng, n, d):
    assert_within_twofold(mcd_rates(rng, 30, n, d))


@pytest.mark.parametrize(("r", "k", "empty"), [(0, None, 0), (0.9, 5, 0), (0, 15, 0), (0.9, 3, 0.2)])
def test_q_holds_its_rate_on_a_small_table(rng, r, k, empty):
    assert_within_twofold(q_rates(rng, 30, 50, 20, r, k, empty))


def test_limits_and_p_values_agree(rng):
    rows = gaussian(rng, 100, 5, 0.5, 0.1)
    new = 1.5 * gaussian(rng, 500, 5, 0.5)
    chart = HotellingT2().fit(rows)
    robust = RobustDistance(alpha=0.01).fit(rows)
    assert chart.phase2_limit_ > T2Distribution(100).limit(0.01, 5, phase=2)
    for fitted, limit in (chart, chart.phase2_limit_), (robust, robust.limit_):
        np.testing.assert_array_equal(fitted.statistic(new) > limit, fitted.p_value(new) < 0.01)


def test_a_detector_has_the_charts_p_values_and_saves_them(rng, tmp_path):
    rows = gaussian(rng, 80, 4, 0.5, 0.2)
    new = gaussian(rng, 20, 4, 0.5, 0.1)
    Detector("gaussian").fit(rows).save(tmp_path / "model")
    found = load(tmp_path / "model").assess(new).table["t2_p_exact"]
    np.testing.assert_allclose(found, HotellingT2().fit(rows).p_value(new))


@pytest.mark.parametrize(("n", "d", "empty"), [(8, 5, 0.4), (25, 20, 0.5), (30, 3, (0.9, 0, 0)), (10, 1, 0.3)])
def test_a_table_that_is_mostly_gaps_still_has_p_values(rng, n, d, empty):
    p_values = T2Test.fit(gaussian(rng, n, d, 0.5, np.array(empty))).test(gaussian(rng, 50, d), False)["t2_p_exact"]
    assert ((p_values >= 0) & (p_values <= 1)).all()


def test_the_q_limit_does_not_depend_on_the_unit_of_a_column_with_one_spike_or_one_cell(rng):
    rows = np.column_stack([gaussian(rng, 60, 5, 0.8), np.arange(60) == 7, np.where(np.arange(60) == 9, 1.5, np.nan)])
    assert PCAChart(1).fit(1e6 * rows).q_limit_ == pytest.approx(PCAChart(1).fit(rows).q_limit_)


@pytest.mark.parametrize(
    ("name", "d", "published", "disputed"),
    [
        ("starsCYG", 2, {11, 20, 30, 34}, {7, 9, 14}),
        ("bushfire", 5, {*range(7, 12), *range(32, 39)}, {12, 13, 31}),
    ],
)
def test_robust_distance_finds_the_published_outliers(name, d, published, disputed):
    table = shared_table(f"mixtures/{name}.csv").iloc[:, :d]
    robust = RobustDistance().fit(table)
    assert set(np.flatnonzero(robust.statistic(table) > robust.limit_) + 1) - disputed == published
