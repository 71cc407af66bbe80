"""What is only carried comes out as it went in, and whatever is not judged is said."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayesad import Detector, load, read_table
from tests.support import measurements, run

AWKWARD = ["1.10", "1.1", "10E1", "100", "+447700900000", "0001", "12.5", "1.234", "123456789012345678", "NA", "1e5"]
KEYS = st.from_regex(r"\+?[0-9]{1,20}|[0-9]{1,3}[.,E-][0-9]{1,3}|[0-3][0-9]/0[1-9]/[0-9]{2}", fullmatch=True)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("carrying") / "a.bayesad"
    Detector().fit(measurements(np.random.default_rng(0), 100, 2)).save(path)
    return path


def write(table, name):
    getattr(table, {"csv": "to_csv", "xlsx": "to_excel", "parquet": "to_parquet"}[name.split(".")[1]])(
        name, index=False
    )


def cells_of(name):
    if name.endswith("parquet"):
        return pd.DataFrame(pq.read_table(name).to_pydict(), dtype=object).map(str)
    return (pd.read_csv if name.endswith("csv") else pd.read_excel)(name, dtype=str, keep_default_na=False)


@settings(max_examples=15)
@given(st.lists(KEYS, min_size=3, max_size=8), *[st.sampled_from(["csv", "xlsx", "parquet"])] * 2)
@example(AWKWARD, "csv", "csv")
@example(AWKWARD, "xlsx", "parquet")
@example(["123456789012345678", "123456789012345679", "5"], "csv", "xlsx")
def test_identifiers_come_back_unchanged_in_every_format(model, keys, source, target):
    write(measurements(np.random.default_rng(0), len(keys), 2).assign(tag=keys), f"in.{source}")
    assert run("detect", f"in.{source}", "--model", model, "--out", f"out.{target}").exit_code == 0
    assert cells_of(f"out.{target}")["tag"].tolist() == keys


@pytest.mark.parametrize("options", [[], ["--role", "sample=identifier"], ["--ignore", "sample"]])
def test_samples_that_differ_only_in_spelling_stay_apart_and_take_their_own_labels(options, rng):
    keys = [f"{1 + i // 20}.{1 + i % 20}" for i in range(100)]
    write(measurements(rng, 100).assign(sample=keys), "in.csv")
    write(pd.DataFrame({"sample": ["1.10", "2.1"], "label": [1, 0]}), "labels.csv")
    run("detect", "in.csv", *options, "--labels", "labels.csv", "--out", "out.csv")
    found = cells_of("out.csv")
    assert found["sample"].tolist() == keys == read_table("in.csv")["sample"].tolist()
    assert found["sample"][found["reason"].str.contains("its label")].tolist() == ["1.10", "2.1"]


def test_graph_nodes_are_not_merged(rng):
    nodes = [f"10.{number}" for number in range(1, 31)]
    write(pd.DataFrame(rng.choice(nodes, (300, 2)), columns=["u", "v"]), "edges.csv")
    run("detect", "--edges", "edges.csv", "--out", "out.csv")
    assert sorted(cells_of("out.csv")["node"]) == sorted(nodes)


@pytest.mark.parametrize("target", ["csv", "xlsx", "parquet"])
def test_long_keys_beside_a_null_stay_exact(model, target, rng):
    keys = [None, *range(10**17, 10**17 + 59)]
    pq.write_table(pa.table(measurements(rng, 60, 2).to_dict("list") | {"key": keys}), "in.parquet")
    run("detect", "in.parquet", "--model", model, "--out", f"out.{target}")
    assert cells_of(f"out.{target}")["key"].tolist()[1:] == list(map(str, keys[1:]))


def test_a_folder_of_parquet_files_reads_as_one_file_does(model, rng, tmp_path):
    table = measurements(rng, 40, 2).assign(
        share=np.r_[np.ones(20), rng.random(20)],
        late=[None] * 20 + ["x"] * 20,
        parts=[[1, 2]] * 40,
        about=[{"k": 1}] * 40,
        blob=[b"\xff\x00"] * 40,
        site=["007", "008"] * 20,
        visit=range(40),
    )
    (tmp_path / "in/_temporary").mkdir(parents=True)
    for name, rows in ("0", table[:20]), ("1", table[20:]), ("_temporary/0", table[:5]):
        rows.set_index(["site", "visit"]).to_parquet(f"in/{name}.parquet")
    table.set_index(["site", "visit"]).to_parquet("whole.parquet")
    assert "of the 40 rows" in run("detect", "in", "--model", model, "--out", "out").stdout
    run("detect", "whole.parquet", "--model", model, "--out", "out.parquet")
    parts, whole = (pq.read_table(name).to_pydict() for name in ("out", "out.parquet"))
    assert all(parts[name] == whole[name] == pa.table(table)[name].to_pylist() for name in table.columns[2:])
    assert parts["probability"] == whole["probability"]
    for target in "out.csv", "out.xlsx":
        assert run("detect", "whole.parquet", "--model", model, "--out", target).exit_code == 0


def test_what_is_not_judged_is_said_at_the_top_of_every_output(model, rng, tmp_path):
    batch = measurements(rng, 50, 3).assign(b=np.nan)
    write(batch, "in.csv")
    said = "Not judged: b (empty); c (not in the model)."
    found = load(model).assess(batch)
    result = run("detect", "-", "--model", model, "--out", "-", "--report", "r.html", stdin=batch.to_csv(index=False))
    assert (
        said in result.stderr.splitlines()[:4] and said in repr(found).splitlines()[:2] and said in found._repr_html_()
    )
    assert said in (tmp_path / "r.html").read_text("utf-8").partition("</header>")[0]


def test_flagged_rows_show_their_identifiers_context_and_kept_columns(rng):
    table = (
        measurements(rng, 120)
        .round(2)
        .assign(mrn=[f"{i:06}" for i in range(120)], name=[f"n{i}x" for i in range(120)], age=rng.integers(20, 80, 120))
    )
    table.loc[7, ["a", "b", "age"]] = 10.5, 99, 47
    write(table, "in.csv")
    result = run("detect", "in.csv", "--context", "age", "--keep", "a", "--top", 1, "--out", "out.csv")
    assert ["8", "000007", "n7x", "47", "10.5", "yes"] in [line.split()[:6] for line in result.stdout.splitlines()]
    assert list(cells_of("out.csv").columns[:5]) == ["row", "a", "mrn", "name", "age"]


def test_masked_cells_are_missing_and_numbered_columns_are_matched_by_name(rng):
    rows = rng.normal([0, 50], 1, (200, 2))
    detector = Detector().fit(pd.DataFrame(rows, columns=[1, 0]))
    assert not detector.assess(pd.DataFrame({0: [50.0], 1: [0.0]})).table["flag"].any()
    assert not detector.assess(np.ma.masked_equal([[0, -9999], [0, 50]], -9999)).table["flag"].any()


@pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
def test_one_row_and_the_suspects_of_a_loaded_model(rng):
    table = measurements(rng).set_axis([f"p{i}" for i in range(200)])
    table.loc["p3", "a"] = 500
    Detector(clean=True).fit(table).save("a")
    detector = load("a")
    row = table.loc["p3"]
    assert detector.suspects_.tolist() == [3]
    assert detector.assess(row).table["flag"]["p3"] and detector.assess(row.to_dict()).table["flag"].item()
