import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesad.stats.student import fit_student_variance, log_kernel, log_normaliser, student_log_density


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(0.5, 300), st.integers(1, 6), st.floats(0.01, 50), st.floats(0, 30))
def test_the_density_is_scipys_on_arrays_and_in_compiled_code(dof, dims, variance, length):
    point = np.r_[length, np.zeros(dims - 1)]
    expected = stats.multivariate_t(np.zeros(dims), variance * np.eye(dims), dof).logpdf(point)
    compiled = log_normaliser(dof, dims) + log_kernel(length**2 / variance, dof, dims) - dims / 2 * np.log(variance)
    assert student_log_density(length**2, dof, dims, variance) == pytest.approx(expected, abs=1e-8)
    assert compiled == pytest.approx(expected, abs=1e-8)


def test_the_fitted_scale_is_scipys_maximum_likelihood_estimate(rng):
    values = 1.7 * rng.standard_t(4, 2000)
    dofs = np.c_[[3.0, 4.0, 10.0]]
    expected = [stats.t.fit(values, fdf=dof, floc=0)[2] for dof in dofs.ravel()]
    np.testing.assert_allclose(np.sqrt(fit_student_variance(values**2, dofs)).ravel(), expected, rtol=2e-3)
