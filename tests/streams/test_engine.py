"""Properties of the engine on any stream that its prior can draw, and its parts against outside truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.stats import kstest, norm

from bayesad import Monitor
from bayesad.streams.evidence.limit import Limit, p_values_of
from bayesad.streams.evidence.network import LOWER, UPPER, Layers, outputs_of, trained_weights
from bayesad.streams.evidence.standardising import N_INPUTS, WIDTH, ReferenceSummary, network_inputs
from bayesad.streams.evidence.statistics import N_STATISTICS
from tests.benchmarks import stream_prior, streamcard
from tests.support import SHARED, autoregressive, shared_path

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.DataWarning")


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.lists(st.integers(1, 2399), max_size=5))
def test_any_stream_gives_the_same_answers_and_events_in_pieces(seed, cuts):
    drawn = stream_prior.draw(np.random.default_rng(seed))
    monitor = Monitor().fit(drawn.table[: drawn.n_reference])
    stream = drawn.table[drawn.n_reference :]
    whole = monitor.run(stream)
    tables = []
    lines = []
    for rows in np.split(np.arange(len(stream)), sorted(set(cuts))):
        piece = monitor.run(stream.iloc[rows], resume=True)
        tables.append(piece.table)
        lines += piece._event_lines(monitor.state_).to_dict("records")
    assert_frame_equal(pd.concat(tables), whole.table, check_exact=True)
    opened = [int(line["first_alarm"]) for line in lines if line["status"] == "open"]
    assert opened == whole.events["first_alarm"].tolist()
    assert whole.events["alarms"].sum() == whole.table["alarm"].sum()
    assert (whole.events["start_lower"] <= whole.events["start"]).all() and whole.events["sensors"].map(len).all()


def test_a_stream_that_is_upside_down_or_in_other_units_gives_the_same_alarms(rng):
    rows = autoregressive(rng, 3000, 1, 0.7) + 3 * (np.arange(3000) > 2800)[:, None]
    first, second = (Monitor().fit(values[:1500]).run(values[1500:]).table for values in (rows, 7 - 40 * rows))
    np.testing.assert_allclose(first["score"], second["score"], atol=0.02)
    assert (first["alarm"] == second["alarm"]).mean() > 0.998


def test_the_compiled_network_is_the_matrix_product(rng):
    layers = Layers.of(trained_weights(), "general")
    inputs = np.float32(rng.normal(size=(5, 3, N_INPUTS)))
    tunings = np.float32(rng.normal(size=(3, 2 * LOWER + UPPER + 8)))
    bias, gain, upper_bias, last_bias = np.split(tunings, np.cumsum([LOWER, LOWER, UPPER]), axis=1)
    lower = np.maximum(inputs @ layers.first + bias, 0) * gain
    expected = np.maximum(lower @ layers.second + upper_bias, 0) @ layers.last + last_bias
    np.testing.assert_allclose(outputs_of(layers, tunings, inputs), expected, atol=1e-4)


def test_the_widths_find_the_quantiles_of_a_stream_that_is_wider_than_its_reference(rng):
    usual = ReferenceSummary.fit(np.float32(rng.normal(size=(300, 1, N_STATISTICS))))
    past = usual.summaries.copy()
    stream = np.float32(rng.normal(0, 3, (30_000, 1, N_STATISTICS)))
    network_inputs(usual, past, 0, stream, np.zeros((30_000, 1), bool))
    assert past[0, WIDTH : WIDTH + 2].mean() == pytest.approx(3 * norm.isf(usual.share), rel=0.02)


def test_the_limits_p_values_are_uniform_for_new_normal_rows(rng):
    limit = Limit.fit(rng.normal(-4, 3, 20_000), np.ones(20_000), np.inf)
    assert kstest(p_values_of(limit, rng.normal(-4, 3, 5000)), "uniform").statistic < 0.035


def test_the_state_does_not_grow(rng, tmp_path):
    monitor = Monitor().fit(autoregressive(rng, 1000, 2, 0.5))
    sizes = []
    for n in 2000, 100_000:
        monitor.run(autoregressive(rng, n, 2, 0.5), resume=True)
        monitor.save(tmp_path / "state")
        sizes.append(sum(array.nbytes for name, array in np.load(tmp_path / "state").items() if name != "description"))
    assert sizes[0] == sizes[1]


@pytest.mark.slow
def test_the_stream_card():
    shared_path("streams")
    card = streamcard.summary(streamcard.by_stream(SHARED))
    assert card["false"] <= 0.02 and card["flooded"] <= 0.15 and card["found"] >= 0.78
    assert card["ap"] >= 0.48 and card["skill"] >= 0.05 and card["sure"] >= 0.75
