from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from bayesad import Detector, InputError
from bayesad.graphs import node_table
from tests.support import run, shared_table


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=30))
def test_counts_equal_a_search_of_all_triples(edges):
    edges = [*edges, (7, 0)]
    links = {(a, b) for a, b in edges if a != b}
    table = node_table(edges)
    for node, row in table.iterrows():
        others = [other for other in table.index if other != node]
        near = [other for other in others if {(node, other), (other, node)} & links]
        closed = sum(bool({(a, b), (b, a)} & links) for a, b in combinations(near, 2))
        assert row["out_degree"] == sum((node, other) in links for other in others)
        assert row["cycles_of_2"] == sum({(node, other), (other, node)} <= links for other in others)
        assert row["cycles_of_3"] == sum({(node, a), (a, b), (b, node)} <= links for a, b in permutations(others, 2))
        if near:
            assert row["egonet_density"] == pytest.approx((len(near) + closed) / ((len(near) + 1) * len(near) / 2))


def test_flows_fans_and_attributes_by_hand():
    days = pd.to_datetime(["2025-01-01", "2025-01-02", "2025-01-03", "2025-12-01"])
    edges = pd.DataFrame({"from": list("abcd"), "to": "m", "day": days, "amount": [10, 20, 30, 40]})
    table = node_table(edges, pd.DataFrame({"age": [30, 31, 32, 33, 90, 35]}, list("abcdmz")))
    assert list(table.index) == list("abcdmz")
    assert table.loc["m", ["in_degree", "flow_in", "fan_in", "age"]].tolist() == [4, 100, 3, 90]
    assert table["difference_from_neighbours"].notna().tolist() == [True] * 5 + [False]


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.sampled_from([100, 90, 50])), max_size=25), st.randoms()
)
def test_longer_cycles_equal_a_search_of_all_paths(extra, random):
    ring = [(node, (node + 1) % 5, 100) for node in range(5)]
    days = random.sample(range(40), len(extra))
    edges = [(*edge, day) for edge, day in zip([*ring, *extra], [0.5, 5.5, 9.5, 14.5, 19.5, *days], strict=True)]
    paths = [[edge] for edge in edges if edge[0] != edge[1]]
    expected = np.zeros(5)
    for path in paths:
        visited = [edge[0] for edge in path]
        _, end, amount, day = path[-1]
        if end in visited:
            expected[visited] += end == visited[0] and len(path) >= 4
            continue
        follows = (edge for edge in edges if edge[0] == end != edge[1] and day < edge[3] <= path[0][3] + 20)
        paths += [[*path, edge] for edge in follows if abs(edge[2] - amount) <= 0.2 * amount]
    table = node_table(pd.DataFrame([*edges, (5, 0, 1, 0)], columns=["from", "to", "amount", "day"]), cycle_time=20)
    assert table["longer_cycles"][:5].tolist() == expected.tolist() and expected.min() >= 1


def test_attributes_that_belong_to_another_community_rank_first(rng):
    side = np.arange(300) % 2
    sources = rng.integers(300, size=2400)
    edges = np.c_[sources, 2 * rng.integers(150, size=2400) + side[sources]]
    attributes = pd.DataFrame(rng.normal(size=(300, 3)) + 5 * (side ^ (np.arange(300) < 2))[:, None]).add_prefix("x")
    assert set(Detector().fit(node_table(edges, attributes)).assess().table.nlargest(2, "score").index) == {0, 1}


def test_a_hub_does_not_multiply_its_neighbours():
    spokes = np.arange(1, 200_001)
    table = node_table(np.r_[np.c_[spokes, 0 * spokes], np.c_[0 * spokes, -spokes]])
    assert table.loc[0, ["in_degree", "out_degree", "cycles_of_3"]].tolist() == [200_000, 200_000, 0]


@pytest.mark.parametrize(
    ("edges", "cause"),
    [({"a": [1, None], "b": [2, 3]}, "Edge 2 lacks"), ({"a": [1], "b": [2], "x": [1.5], "y": [2.5]}, "--amount")],
)
def test_bad_edges_get_their_cause(edges, cause):
    with pytest.raises(InputError, match=cause):
        node_table(edges)


@pytest.mark.slow
def test_laundering_accounts_rank_high_in_amlsim():
    nodes = shared_table("graphs/amlsim/nodes.csv.gz")
    nodes = nodes.set_index(nodes.columns[0])
    table = node_table(shared_table("graphs/amlsim/edges.csv.gz"), nodes.drop(columns=["isFraud", "fraudStep"]))
    assert roc_auc_score(nodes["isFraud"], Detector().fit(table).assess().table["score"]) >= 0.87


def test_the_command_names_graph_features_and_makes_none_from_ignored_columns(rng, tmp_path):
    pd.DataFrame(
        np.r_[rng.integers(300, size=(1500, 2)), np.c_[np.arange(1, 120), np.zeros(119, int)]], columns=["from", "to"]
    ).to_csv(tmp_path / "e.csv", index=False)
    pd.DataFrame({"node": range(300), "known": np.arange(300) == 0}).astype(int).to_csv(tmp_path / "n.csv", index=False)
    result = run(
        "detect", tmp_path / "n.csv", "--edges", tmp_path / "e.csv", "--ignore", "known", "--out", tmp_path / "f.csv"
    )
    top = pd.read_csv(tmp_path / "f.csv").nlargest(1, "score").iloc[0]
    assert (top["node"], top["known"]) == (0, 1) and "in_degree" in top["reason"]
    assert "difference_from_neighbours" not in result.stdout
