import os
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
from tests.support import contaminated, run


def table_of(rng, n):
    return pd.DataFrame(contaminated(rng, n, 3, 0.05, spread=4)[0], columns=list("abc")).assign(
        unit_id=np.arange(n) * 7
    )


@pytest.mark.parametrize("clean", [False, True])
def test_answers_match_those_in_memory(clean, rng):
    detector, batch = (
        Detector(clean=clean).fit(
            table_of(rng, 500) if not clean else pd.DataFrame(rng.normal(size=(500, 3)), columns=list("abc"))
        ),
        table_of(rng, 3000),
    )
    batch.iloc[5, :3] = np.nan
    whole, parts = detector.assess(batch), detector.assess(dd.from_pandas(batch, npartitions=4))
    np.testing.assert_array_equal(parts.contamination, whole.contamination)
    assert_frame_equal(parts.table.compute(), whole.table, check_dtype=False)
    for fdr in 1e-12, 0.02, 0.3:
        assert parts.flag(fdr=fdr).compute().equals(whole.flag(fdr=fdr))


def test_a_folder_on_a_cluster_survives_a_killed_worker(rng, tmp_path):
    batch, folder = table_of(rng, 24_000), tmp_path / "in"
    dd.from_pandas(batch, npartitions=24).to_parquet(folder, write_index=False)
    detector = Detector().fit(batch[:1000])
    detector.save(tmp_path / "model.bayesad")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        victim, killed = next(iter(client.run(os.getpid).values())), []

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
