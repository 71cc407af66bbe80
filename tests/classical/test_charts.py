import numpy as np
import pytest

from bayesad.classical import MEWMA, PCAChart
from tests.benchmarks.monitoring import tep_file
from tests.support import SHARED, correlated, shared_table


def test_pca_reproduces_russell_chiang_and_braatz():
    published = shared_table("factory/tep/reference_pca.csv")
    chart = PCAChart(11, limit="textbook").fit(tep_file(SHARED, "d00"))
    assert (chart.t2_limit_, chart.q_limit_) == pytest.approx((25.690, 41.688), abs=2e-3)
    limits = chart.statistic(tep_file(SHARED, "d00_te")).apply(lambda values: values.nlargest(10).iloc[-1])
    missed = [(chart.statistic(tep_file(SHARED, f"d{fault:02}_te"))[160:] <= limits).mean() for fault in range(1, 22)]
    np.testing.assert_allclose(missed, published[["T2_missed_published", "Q_missed_published"]], atol=0.03)


def test_pca_contributions_add_up_and_point_at_the_odd_column(rng):
    chart = PCAChart().fit(correlated(rng, 500, 6, r=0.8))
    new = correlated(rng, 5, 6, r=0.8).assign(d=9)
    assert chart.n_components_ == 1 and (chart.contributions(new).idxmax(axis=1) == "d").all()
    for name in "t2", "q":
        np.testing.assert_allclose(chart.contributions(new, name).sum(axis=1), chart.statistic(new)[name])


def test_mewma_holds_its_rate_from_the_first_row_and_sees_a_small_shift(rng):
    chart = MEWMA(alpha=0.05).fit(correlated(rng, 20_000, 3))
    assert np.mean([chart.statistic(correlated(rng, 1, 3)) for _ in range(200)]) == pytest.approx(3, abs=0.5)
    assert (chart.statistic(correlated(rng, 50_000, 3)) > chart.limit_).mean() == pytest.approx(0.05, abs=0.012)
    assert (chart.statistic(correlated(rng, 500, 3) + np.array([1, 0, 0])) > chart.limit_).mean() > 0.9
