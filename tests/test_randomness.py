import numpy as np

from bayesad.classical.moments import EM_ROWS, Moments
from bayesad.randomness import sample_rows
from bayesad.reports.style import some_of


def test_a_sample_is_sorted_distinct_and_repeatable(rng):
    rows = sample_rows(1000, 100)
    assert len(rows) == 100 and (np.diff(rows) > 0).all()
    np.testing.assert_array_equal(rows, sample_rows(1000, 100))
    assert not np.array_equal(sample_rows(1000, 100, rng), sample_rows(1000, 100, rng))
    np.testing.assert_array_equal(sample_rows(5, 5), np.arange(5))


def test_the_moments_of_a_periodic_table_see_every_phase(rng):
    values = rng.normal(size=(2 * EM_ROWS, 2))
    values[1::2] += 10
    values[0, 0] = np.nan
    # The standard error of the sample's mean is 0.025.
    np.testing.assert_allclose(Moments.fit(values).mean, 5, atol=0.15)


def test_a_figure_of_a_periodic_series_shows_every_phase():
    assert len(np.unique(some_of(np.arange(24_000), 1000) % 24)) == 24
