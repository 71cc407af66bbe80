"""The one definition of the mixture's density, against SciPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from bayesad.stats.cells import Cells
from bayesad.stats.mixture.mixture import Mixture, whitener_of


@given(st.integers(0, 999), st.integers(1, 5), st.lists(st.sampled_from([1.5, 4, 30, np.inf]), min_size=1, max_size=3))
def test_the_density_is_scipys_over_the_cells_that_a_row_has(seed, d, dofs):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(len(dofs)))
    means = rng.normal(size=(len(dofs), d))
    shapes = [root @ root.T + np.eye(d) for root in rng.normal(size=(len(dofs), d, d))]
    mixture = Mixture(weights, means, np.array([whitener_of(shape) for shape in shapes]), np.array(dofs, float))
    rows = 4 * rng.normal(size=(8, d))
    rows[4:, 1:][rng.random((4, d - 1)) < 0.5] = np.nan
    expected = np.array(
        [
            [
                np.log(weight)
                + stats.multivariate_t(mean[present], shape[np.ix_(present, present)], df=dof).logpdf(row[present])
                for row, present in zip(rows, ~np.isnan(rows), strict=True)
            ]
            for weight, mean, shape, dof in zip(weights, means, shapes, dofs, strict=True)
        ]
    )
    np.testing.assert_allclose(mixture.log_joint(Cells.of_numbers(rows))[0], expected)
    np.testing.assert_allclose(mixture.score(Cells.of_numbers(rows))[:4], -logsumexp(expected, axis=0)[:4])


def test_incomplete_student_rows_alarm_as_often_as_complete_ones(rng):
    rows = stats.multivariate_t(np.zeros(6), df=4).rvs(100_000, random_state=rng)
    mixture = Mixture(np.ones(1), np.zeros((1, 6)), np.eye(6)[None], np.array([4.0]))
    limit = np.quantile(mixture.score(Cells.of_numbers(rows)), 0.99)
    rows[:, :3] = np.nan
    assert 0.007 < np.mean(mixture.score(Cells.of_numbers(rows)) > limit) < 0.015
