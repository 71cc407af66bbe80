"""A monitor with a state judges each row once: none is skipped for its time alone, and a kill doubles none."""

import io
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesad import Detector, InputError, load
from bayesad.files.atomic import replacing
from tests.support import ROOT, autoregressive, measurements, run

OPTIONS = "--reference", "good.csv", "--state", "s", "--out", "al.csv", "--all-rows"


@pytest.fixture(autouse=True)
def plant(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(autoregressive(rng, 1000, 2, 0.5).round(3) + 50, columns=["flow", "heat"])
    table.insert(0, "time", pd.date_range("2025-10-20", periods=1000, freq="10min"))
    table[:400].to_csv("good.csv", index=False)
    return table[400:].assign(key=[f"r{row}" for row in range(600)]).reset_index(drop=True)


def send(rows, piped, *options):
    Path("in.csv").write_text(text := rows.to_csv(index=False))
    result = run("monitor", "-" if piped else "in.csv", *(options or OPTIONS), stdin=text if piped else None)
    assert result.exit_code == 0, result.stderr
    return result


def judged():
    return pd.read_csv("al.csv")["key"].tolist()


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("fault", ["date ahead", "late file", "repeated hour", "equal rows"])
def test_only_a_row_that_was_judged_is_skipped(fault, piped, plant):
    parts = [plant[:50].copy(), plant[50:100].copy(), plant[100:150].copy()]
    match fault:
        case "date ahead":
            parts[0].loc[49, "time"] += pd.Timedelta(days=60)
        case "late file":
            parts = [parts[0], parts[2], parts[1]]
        case "repeated hour":
            parts[1]["time"] -= pd.Timedelta(hours=1)
        case "equal rows":
            parts[0].iloc[-3:, :3] = parts[0].iloc[-1, :3].to_list()
    for part in *parts, *parts:
        result = send(part, piped)
    everything = send(pd.concat([*parts, plant[150:160]]), piped)
    assert sorted(judged()) == sorted(plant["key"][:160])
    assert "Skipped 50 rows" in result.stdout and "Skipped 150 rows" in everything.stdout
    assert pd.read_csv("al.csv")["alarm"].sum() <= 8


def test_a_growing_file_does_not_judge_its_own_reference_later(plant):
    options = "--train-rows", 300, *OPTIONS[2:]
    for end in 400, 500:
        send(plant[:end], False, *options)
    assert judged() == plant["key"][300:500].tolist()


def test_a_state_without_its_ledger_says_that_it_goes_by_times(plant):
    send(plant[:50], False)
    Path("s.judged").unlink()
    assert "skipped by their times" in send(plant[:80], False).stderr
    assert not send(plant[:90], False).stderr and judged() == plant["key"][:90].tolist()


def test_a_state_that_is_restored_from_a_copy_judges_the_later_rows_again(plant):
    send(plant[:50], False)
    shutil.copy("s", "copy")
    send(plant[50:80], False)
    shutil.copy("copy", "s")
    assert "Skipped 50 rows" in send(plant[:80], False).stdout and load("s").state_.rows_seen == 80


@pytest.mark.parametrize(
    "option", [("--ignore", "heat"), ("--seed", 5), ("--context", "flow"), ("--adaptive",), ("--missing", 0)]
)
def test_an_option_that_a_resumed_monitor_cannot_use_is_refused_by_name(option, plant):
    agreeing = "--ignore", "key", "--seed", 0, "--entity", "none"
    for rows in plant[:10], plant[10:20]:
        send(rows, False, *OPTIONS, *agreeing)
    result = run("monitor", "in.csv", *OPTIONS, *option)
    assert result.exit_code == 2 and f"{option[0]} cannot change s" in result.stderr


def started():
    command = [sys.executable, "-m", "bayesad", "monitor", "-", *OPTIONS]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    return subprocess.Popen(command, stdin=subprocess.PIPE, env={"PYTHONPATH": str(ROOT)}, bufsize=0, **pipes)


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline


def test_a_second_monitor_is_refused_and_a_killed_ones_lock_is_free(plant):
    with started() as first:
        first.stdin.write(plant[:5].to_csv(index=False).encode())
        wait_for(Path("s").exists, first)
        second = run("monitor", "-", *OPTIONS, stdin=plant[:9].to_csv(index=False))
        first.kill()
    assert second.exit_code == 2 and "in use by another writer" in second.stderr
    send(plant[:9], True)
    assert judged() == plant["key"][:9].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_real_kills_in_the_midst_of_saves_and_writes_lose_and_double_nothing(number, plant):
    send(plant[:5], True)
    lines = plant.to_csv(index=False).encode().splitlines(keepends=True)
    # Each of these files is there only during one stage of a step: the save, the journal, and the writing of alarms.
    for stage in ["..s.next.draft", ".s.next", "..s.journal.draft", ".s.journal"] * 2:
        sent = load("s").state_.rows_seen + 1
        with started() as process:
            process.stdin.write(b"".join(lines[: sent + 3]))
            wait_for(lambda sent=sent: load("s").state_.rows_seen > sent + 1, process)
            for line in lines[sent + 3 : sent + 40]:
                process.stdin.write(line)
                until = time.monotonic() + 0.3
                while not (is_caught := Path(stage).exists()) and time.monotonic() < until:
                    pass
                if is_caught:
                    break
            process.send_signal(number)
        assert is_caught
    send(plant, True)
    whole = pd.read_csv(io.StringIO(send(plant, True, "--reference", "good.csv", "--all-rows").stdout))
    assert judged() == plant["key"].tolist()
    np.testing.assert_allclose(pd.read_csv("al.csv")["p_value"], whole["p_value"])


def test_a_save_is_refused_while_another_is_being_written(rng):
    detector = Detector().fit(measurements(rng))
    with replacing("model") as live:
        live.write(b"first")
        with pytest.raises(InputError, match="in use by another writer"):
            detector.save("model")
    assert Path("model").read_bytes() == b"first" and not list(Path().glob(".*"))


def test_a_save_reaches_the_disk_before_its_name_does_and_then_the_name(rng, monkeypatch):
    synced = []
    monkeypatch.setattr(
        "os.fsync", lambda descriptor: synced.append((Path(f"/dev/fd/{descriptor}").is_dir(), Path("model").exists()))
    )
    Detector().fit(measurements(rng)).save("model")
    assert synced == [(False, False), (True, True)]
