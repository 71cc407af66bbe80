import numpy as np
import pytest

from bayesad import Detector
from bayesad.classical import HotellingT2
from bayesad.scorers.screening import without_gross_rows
from bayesad.stats.cells import Cells
from tests.support import false_alarms, measurements

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.ConvergenceWarning")

# How many deviations each outlier lies out in the three columns.
OUTLIERS = {
    "two together": np.full((2, 3), 1e6),
    "one behind another": np.array([[30, 0, 0], [1e6, 0, 0]]),
    "three apart": np.diag([30, -1e3, 1e6]),
    "ten together": np.full((10, 3), 30),
    "ten in a line": np.geomspace([30, 0.1, 0.1], [1e6, 0.1, 0.1], 10),
}


def with_outliers(rng, offsets):
    rows = measurements(rng)
    rows.iloc[: len(offsets)] += offsets
    return rows


def assert_far_beyond_the_rest(scores, n_outliers):
    excesses = scores.to_numpy() - scores.median()
    assert excesses[:n_outliers].min() > 3 * excesses[n_outliers:].max()


@pytest.mark.parametrize("case", OUTLIERS)
@pytest.mark.parametrize("model", ["gaussian", "mahalanobis", "hotelling"])
def test_gross_outliers_do_not_mask_each_other(model, case, rng):
    n_outliers = len(OUTLIERS[case])
    table = Detector(model).fit(with_outliers(rng, OUTLIERS[case])).assess().table
    assert_far_beyond_the_rest(table["score"], n_outliers)
    assert table["flag"][:n_outliers].all()


@pytest.mark.parametrize("model", ["mixture", "kde", "ocsvm", "iforest", "autoencoder", "gan", HotellingT2()], ids=str)
def test_a_flexible_method_does_not_learn_a_group_of_gross_outliers(model, rng):
    table = Detector(model).fit(with_outliers(rng, OUTLIERS["ten together"])).assess().table
    assert_far_beyond_the_rest(table["score"], 10)


@pytest.mark.parametrize("case", OUTLIERS)
def test_gross_outliers_do_not_pass_for_skew(case, rng):
    detector = Detector("hotelling").fit(with_outliers(rng, OUTLIERS[case]))
    assert not detector.fitted_.layout.judged.scaling.bend.any()


def test_new_normal_rows_keep_valid_p_values(rng):
    rates = [
        false_alarms(Detector("hotelling").fit(with_outliers(rng, offsets)), measurements(rng, 2000), 0.05).mean()
        for offsets in 4 * list(OUTLIERS.values())
    ]
    # A null of 200 rows gives each rate a standard error of 0.016, and so their mean one of 0.004.
    assert np.mean(rates) == pytest.approx(0.05, abs=0.012)


def test_only_gross_rows_are_left_out_and_none_of_a_reference(rng):
    values = np.r_[rng.normal(size=(300, 2)), rng.normal(12, 1, (200, 2)), [[60, np.nan], [-40, 40]]]
    cells = Cells.of_numbers(values)
    np.testing.assert_array_equal(without_gross_rows(cells, False, rng).values, values[:500])
    assert without_gross_rows(cells, True, rng) is cells
