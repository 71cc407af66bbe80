"""A live monitor outlives bad input, and writes each alarm exactly once."""

import errno
import io
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from bayesad import Monitor, load, read_table
from bayesad.files import journal
from bayesad.files.formats.delimited import Expected
from bayesad.files.parsing.conversion import Conventions
from bayesad.files.reading import Reading
from bayesad.files.stream_input import Stream
from tests.support import autoregressive, run

BAD_LINES = [
    "ERROR timeout",
    "# reconnecting",
    "\0\0\0",
    "99/99/2025 09:00,1,1,x",
    "13/03/2025 09:00,1,1," + "x" * 140_000,
    "13/03/2025 09:00,1,1,x,y,z",
    '13/03/2025 09:00,1,1,"never closed',
]


@pytest.fixture(autouse=True)
def plant(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(autoregressive(rng, 500, 2, 0.5).round(2) + 50, columns=["flow", "heat"]).assign(note="ok")
    table.insert(0, "time", pd.date_range("2025-03-15", periods=500, freq="h").strftime("%d/%m/%Y %H:%M"))
    table.loc[[420, 440, 470], "heat"] += 30
    for name, rows in ("good", table[:408]), ("d1", table[408:450]), ("d2", table[450:]), ("both", table[408:]):
        rows.to_csv(f"{name}.csv", index=False, float_format="%.2f")
    return table


def monitor(source, *options, piped=False):
    stdin = Path(source).read_bytes() if piped else None
    return run("monitor", "-" if piped else source, "--reference", "good.csv", *options, stdin=stdin)


def answers(text):
    return pd.read_csv(io.StringIO(text))[["time", "alarm", "p_value"]]


@pytest.mark.parametrize("piped", [False, True])
def test_bad_lines_are_skipped_with_their_numbers(piped):
    lines = Path("d1.csv").read_text().splitlines()
    for place, line in enumerate(BAD_LINES):
        lines.insert(3 * place + 2, line)
    Path("dirty.csv").write_text("\n".join(lines))
    result = monitor("dirty.csv", "--all-rows", piped=piped)
    assert result.exit_code == 0 and all(
        f"line {3 * place + 3} " in result.stderr.lower() for place in range(len(BAD_LINES))
    )
    assert_frame_equal(answers(result.stdout), answers(monitor("d1.csv", "--all-rows").stdout))
    assert "Not judged: time (timestamp); note" in result.stderr


@pytest.mark.parametrize("piped", [False, True])
def test_an_infinite_cell_is_named_and_its_row_is_judged(piped, plant):
    rows = plant[408:450].copy()
    rows.loc[420, "flow"] = np.inf
    rows.to_csv("inf.csv", index=False)
    result = monitor("inf.csv", "--all-rows", piped=piped)
    assert "flow is inf in line 14" in result.stderr and answers(result.stdout)["alarm"][12]


class Pieces(io.BytesIO):
    def __init__(self, content, cuts):
        super().__init__(content)
        self.cuts = sorted({*cuts, len(content)})

    def read1(self, _):
        return self.read(next((cut - self.tell() for cut in self.cuts if cut > self.tell()), 0))


LINES = [
    "01/04/2025 00:00,55.125,1,plain",
    '01/04/2025 01:00,"55,2",2,"two\nlines"',
    '02/04/2025 02:00,,3,"a ""quote"", été"',
    "02/04/2025 03:00,Bad,4,007",
    "",
    "time,flow,heat,note",
    "Total,110.3,10,",
    *BAD_LINES[:5],
]


@given(
    st.lists(st.sampled_from(LINES), max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.lists(st.integers(1, 300), max_size=12),
)
def test_a_pipe_that_is_split_anywhere_reads_as_the_file_does(lines, end, encoding, cuts):
    content = end.join(["Line 3", "time,flow,heat,note", *LINES[:2], *lines]).encode(encoding)
    usual = Conventions(",", ".", "utf-8", {"time": "d m Y"})
    pipe, file = (Stream(Reading(), Expected(["flow", "heat"], ["flow", "heat"], "time"), usual) for _ in range(2))
    with warnings.catch_warnings(action="ignore"):
        piped = pd.concat(read.table for read in pipe.arriving(Pieces(content, cuts)))
        whole = file.whole(io.BytesIO(content)).table
    assert_frame_equal(piped, whole, check_dtype=False)
    assert whole.iloc[:2].to_numpy().tolist() == [
        [pd.Timestamp("2025-04-01 00:00"), 55.125, 1, "plain"],
        [pd.Timestamp("2025-04-01 01:00"), 55.2, 2, "two\nlines"],
    ]


def test_a_saved_monitor_keeps_its_references_conventions():
    Monitor().fit(read_table("good.csv")).save("state")
    run("monitor", "-", "--state", "state", stdin="time,flow,heat\n01/04/2025 00:00,50,50\n")
    assert pd.Timestamp(load("state").state_.last_time, unit="s") == pd.Timestamp("2025-04-01")


def variants(table):
    text = table.to_csv(index=False)
    book = io.BytesIO()
    table.to_excel(book, index=False, startrow=2)
    return {
        "German": table.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
        "tabs in UTF-16": table.to_csv(index=False, sep="\t").encode("utf-16"),
        "title and blank rows": ("Line 3,,,\n\n" + text.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
        "upper case": text.upper().encode(),
        "ISO dates": table.assign(time=pd.to_datetime(table["time"], dayfirst=True)).to_csv(index=False).encode(),
        "totals": f"{text}Total,{table['flow'].sum():.2f},{table['heat'].sum():.2f},\n".encode(),
        "workbook": book.getvalue(),
    }


@pytest.mark.parametrize("command", [["detect", "-", "--out", "-"], ["monitor", "-", "--all-rows"]])
@pytest.mark.slow
def test_ordinary_variants_give_the_same_answers(command, plant):
    def p_values(content):
        result = run(*command, "--reference", "good.csv", stdin=content)
        return pd.read_csv(io.StringIO(result.stdout))["p_value"]

    clean = p_values(Path("d1.csv").read_bytes())
    for name, content in variants(plant[408:450].round(2)).items():
        np.testing.assert_allclose(p_values(content), clean, err_msg=name)


def logged():
    return answers(Path("al.csv").read_text())


@pytest.mark.parametrize("piped", [False, True])
def test_runs_add_to_the_log_and_a_replay_adds_nothing(piped):
    for day in "d1.csv", "d1.csv", "both.csv", "d2.csv":
        result = monitor(day, "--state", "s", "--out", "al.csv", piped=piped)
    assert_frame_equal(logged(), answers(monitor("both.csv").stdout))
    assert "Skipped 50 rows" in result.stdout and load("s").state_.rows_seen == 92


@pytest.mark.parametrize("state", [[], ["--state", "s"]])
@pytest.mark.parametrize("piped", [False, True])
def test_a_wrong_header_leaves_the_log_untouched(piped, state):
    Path("al.csv").write_text("earlier")
    Path("wrong.csv").write_text("time,speed\n2025-01-01,3\n")
    result = monitor("wrong.csv", *state, "--out", "al.csv", piped=piped)
    assert result.exit_code == 2 and "'flow'" in result.stderr and Path("al.csv").read_text() == "earlier"


class Killed(BaseException):
    pass


@pytest.mark.parametrize("failure", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=["kill", "full"])
@pytest.mark.parametrize("written", [0, 0.5, 1])
@pytest.mark.parametrize("again", [False, True])
def test_no_alarm_is_lost_or_doubled_by_a_failure_while_writing(failure, written, again, monkeypatch):
    def cut_short(path, content, offset):
        with Path(path).open("ab") as file:
            file.write(content[: int(written * len(content))])
        raise failure

    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(journal, "append", cut_short)
        assert monitor("d1.csv", "--state", "s", "--out", "al.csv", piped=True).exit_code == 2
    monitor("both.csv" if again else "d2.csv", "--state", "s", "--out", "al.csv", piped=True)
    assert_frame_equal(logged(), answers(monitor("both.csv").stdout))
    assert not list(Path().glob(".*"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
def test_without_times_a_failed_step_is_undone(plant):
    for name, rows in ("good", plant[:408]), ("d1", plant[408:450]), ("d2", plant[450:]), ("both", plant[408:]):
        rows[["flow", "heat"]].to_csv(f"{name}.csv", index=False)
    monitor("d1.csv", "--state", "s", "--out", "al.csv", piped=True)
    assert monitor("d2.csv", "--state", "s", "--out", "/dev/full", piped=True).exit_code == 2
    assert load("s").state_.rows_seen == 42
    monitor("d2.csv", "--state", "s", "--out", "al.csv", piped=True)
    assert pd.read_csv("al.csv")["row"].tolist() == pd.read_csv(io.StringIO(monitor("both.csv").stdout))["row"].tolist()


def test_a_misspelt_column_to_ignore_is_an_error():
    assert "Did you mean 'heat'" in monitor("d1.csv", "--ignore", "haet", piped=True).stderr
