import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesad.classical import shewhart
from bayesad.classical.run_rules import broken_rules


@pytest.mark.parametrize(
    ("n", "d2", "d3", "c4"), [(2, 1.128, 0.853, 0.7979), (5, 2.326, 0.864, 0.9400), (25, 3.931, 0.708, 0.9896)]
)
def test_the_factors_are_the_tabulated_ones(n, d2, d3, c4):
    assert shewhart.range_moments(n) == pytest.approx((d2, d3), abs=1.1e-3)
    assert shewhart.spread_moments(np.array([n]), is_range=False)[0] == pytest.approx(c4, abs=6e-5)


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=40))
def test_the_cusum_and_the_ewma_follow_their_recursions(values):
    upper = lower = mean = 0.0
    expected = []
    for t, value in enumerate(values, 1):
        upper = max(0, upper + value - 0.5)
        lower = min(0, lower + value + 0.5)
        mean = 0.2 * value + 0.8 * mean
        expected.append([upper, lower, mean, 3 * (0.2 / 1.8 * (1 - 0.8 ** (2 * t))) ** 0.5])
    ewma = shewhart.ewma_chart(np.array(values), 0.0, np.ones(len(values)))
    found = np.column_stack([*shewhart.cumulative_sums(np.array(values)), ewma.value, ewma.upper])
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("rule_set", "values", "rule"),
    [
        ("limits", [0, -3.1], "beyond the limits"),
        ("western electric", [2.1, 0, 2.1], "2 of 3 beyond 2 sigma"),
        ("western electric", [-1.1, -1.1, 0, -1.1, -1.1], "4 of 5 beyond 1 sigma"),
        ("western electric", [0.1] * 8, "8 in a row on one side"),
        ("nelson", [0.1] * 9, "9 in a row on one side"),
        ("nelson", [-0.5, -0.3, -0.1, 0.1, 0.3, 0.5], "6 in a row rising or falling"),
        ("nelson", [0.5, -0.5] * 7, "14 in a row alternating"),
        ("nelson", [0.5, 0.5, -0.5] * 5, "15 in a row within 1 sigma"),
        ("nelson", [1.5, -1.5] * 4, "8 in a row beyond 1 sigma on both sides"),
    ],
)
def test_a_rule_signals_at_the_point_that_completes_its_pattern(rule_set, values, rule):
    found = broken_rules(shewhart.Plotted.about(np.array(values), 0.0, 1.0), rule_set)
    assert found.tolist() == [""] * (len(values) - 1) + [rule]
