import os
import re
import signal
import threading
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

from bayesad import Detector
from bayesad.detection import partitioned, partitions, sampling
from tests.support import contaminated, run, simulated_results, simulated_visits


def table_of(rng, n):
    return pd.DataFrame(contaminated(rng, n, 3, 0.05, spread=4)[0], columns=list("abc")).assign(
        unit_id=np.arange(n) * 7
    )


@pytest.mark.parametrize("clean", [False, True])
def test_answers_match_those_in_memory(clean, rng):
    detector = Detector(clean=clean).fit(
        table_of(rng, 500) if not clean else pd.DataFrame(rng.normal(size=(500, 3)), columns=list("abc"))
    )
    batch = table_of(rng, 3000)
    batch.iloc[5, :3] = np.nan
    whole = detector.assess(batch)
    parts = detector.assess(dd.from_pandas(batch, npartitions=4))
    np.testing.assert_array_equal(parts.contamination, whole.contamination)
    assert_frame_equal(parts.table.compute(), whole.table, check_dtype=False)
    for fdr in 1e-12, 0.02, 0.3:
        assert parts.flag(fdr=fdr).compute().equals(whole.flag(fdr=fdr))


@pytest.mark.slow
def test_a_folder_on_a_cluster_survives_a_killed_worker(rng, tmp_path):
    batch = table_of(rng, 24_000)
    folder = tmp_path / "in"
    dd.from_pandas(batch, npartitions=24).to_parquet(folder, write_index=False)
    detector = Detector().fit(batch[:1000])
    detector.save(tmp_path / "model.bayesad")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        killed = []

        def kill_once_busy():
            deadline = time.monotonic() + 60
            while not killed and time.monotonic() < deadline:
                if any(
                    task.state == "processing" and "_counts" in str(task.key)
                    for task in list(cluster.scheduler.tasks.values())
                ):
                    os.kill(victim, signal.SIGKILL)
                    killed.append(victim)
                time.sleep(0.01)

        (killer := threading.Thread(target=kill_once_busy)).start()
        result = run(
            "detect",
            folder,
            "--model",
            tmp_path / "model.bayesad",
            "--scheduler",
            cluster.scheduler_address,
            "--out",
            tmp_path / "out",
        )
        killer.join()
    assert killed and result.exit_code == 0
    written = pd.read_parquet(tmp_path / "out").sort_values("unit_id")
    np.testing.assert_allclose(written["probability"], detector.assess(batch).table["probability"])


def test_a_folder_is_fitted_on_itself_and_never_overwritten(rng, tmp_path):
    dd.from_pandas(table_of(rng, 600), npartitions=2).to_parquet(tmp_path / "in", write_index=False)
    assert "of 600 rows" in run("detect", tmp_path / "in", "--out", tmp_path / "out").stdout
    for out, cause in ("in", "exists already"), ("out", "exists already"), ("in/sub", "inside the input"):
        assert cause in run("detect", tmp_path / "in", "--out", tmp_path / out).stderr


@pytest.fixture
def small_sample(monkeypatch):
    for module in sampling, partitions, partitioned:
        monkeypatch.setattr(module, "SAMPLE_ROWS", 1000)


def assert_same(parts, whole):
    assert_frame_equal(parts.table.compute(), whole.table, check_dtype=False)
    assert_frame_equal(parts.cells.compute(), whole.cells, atol=1e-9)
    assert_frame_equal(parts.diagnostics.table, whole.diagnostics.table)
    assert parts.flag(fdr=0.2).compute().equals(whole.flag(fdr=0.2))
    assert parts.headline() == whole.headline() and set(whole.notes) <= set(parts.notes)


def verdict_of(found, path):
    found.report(path, fdr=0.2)
    text = path.read_text()
    return re.findall(
        r"[\d,]+ of [\d,]+ rows are flagged|About [\d,]+ of the rows.*?between|The two agree.*?alone\.", text
    )


def test_a_table_that_is_fitted_whole_gets_the_held_out_answers(rng):
    table = table_of(rng, 600)
    labels = {3: 1, 400: 0}
    whole, parts = (Detector().fit(source, labels=labels).assess() for source in (table, dd.from_pandas(table, 3)))
    assert_same(parts, whole)
    assert parts.to_review(5).equals(whole.to_review(5))


@pytest.mark.slow
def test_labels_rules_diagnostics_and_the_report_match_beyond_the_sample(rng, small_sample, tmp_path):
    detector = Detector(rules=["a < 6"]).fit(table_of(rng, 500))
    batch = table_of(rng, 4000)
    labels = (batch["b"].abs() > 4).astype(float).where(batch.index % 150 == 0)
    whole = detector.assess(batch, labels=labels)
    for given in labels.dropna(), dd.from_pandas(labels, 3):
        assert_same(parts := detector.assess(dd.from_pandas(batch, 5), labels=given), whole)
    assert f"The rule a < 6 is broken in {(batch['a'] >= 6).sum()} rows." in parts.findings
    assert len(verdict := verdict_of(whole, tmp_path / "a.html")) >= 2
    assert verdict_of(parts, tmp_path / "b.html") == verdict


def test_entities_are_whole_however_the_partitions_cut_them(rng, small_sample, tmp_path):
    visits = simulated_visits(rng, 400, 5, 3).sort_values("date", kind="stable")
    visits.loc[7, "a"] += 15
    visits.loc[8, "patient"] = " p001"
    table = dd.from_pandas(visits, 4, sort=False)
    detector = Detector(entity="patient").fit(table)
    assert 800 < detector.fitted_.summary.n_rows < 1200
    assert_same(parts := detector.assess(table), whole := detector.assess(visits))
    assert "this patient's usual" in whole.table["reason"][7]
    assert verdict_of(parts, tmp_path / "b.html") == verdict_of(whole, tmp_path / "a.html")


@pytest.mark.parametrize("entity", ["patient", False])
@pytest.mark.slow
def test_a_long_table_has_its_specimens_whole_however_it_is_sorted(entity, rng, small_sample, tmp_path):
    results = simulated_results(rng, 120).sort_values("test", kind="stable", ignore_index=True)
    table = dd.from_pandas(results, 3)
    detector = Detector(entity=entity).fit(table)
    assert detector.fitted_.layout.structure.long.specimen and detector.fitted_.summary.n_rows < len(results) / 2
    assert_same(parts := detector.assess(table), whole := detector.assess(results))
    assert verdict_of(parts, tmp_path / "b.html") == verdict_of(whole, tmp_path / "a.html")
    assert len(detector.assess().table.compute()) == len(results)


def test_the_cells_of_a_batch_are_judged_at_one_rate_of_errors_in_every_partition(rng, small_sample):
    detector = Detector(clean=True).fit(pd.DataFrame(rng.normal(size=(500, 3)), columns=list("abc")))
    batch = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    batch.loc[:999:10, "b"] += 4
    assert_frame_equal(detector.assess(dd.from_pandas(batch, 3)).cells.compute(), detector.assess(batch).cells)


@pytest.mark.parametrize("key", ["row", "unit_id"])
def test_a_folder_takes_labels_and_writes_a_report(key, rng, small_sample, tmp_path):
    dd.from_pandas(table_of(rng, 1500), npartitions=2).to_parquet(tmp_path / "in", write_index=False)
    pd.DataFrame({key: [1001 if key == "row" else 7000], "label": "yes"}).to_csv(tmp_path / "labels.csv", index=False)
    options = "--labels", tmp_path / "labels.csv", "--review", 2, "--report", tmp_path / "a.html"
    printed = run("detect", tmp_path / "in", "--out", tmp_path / "out", *options).stdout
    written = pd.read_parquet(tmp_path / "out")
    assert written["row"][written["reason"].str.startswith("confirmed")].tolist() == [1001]
    assert (counts := f"{written['flag'].sum()} of 1,500 rows") in printed and "To review" in printed
    assert counts in (tmp_path / "a.html").read_text()
