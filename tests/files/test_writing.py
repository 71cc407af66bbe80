import csv
import io
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl import load_workbook
from pandas.testing import assert_frame_equal

from bayesad import read_table
from bayesad.files.atomic import replacing
from bayesad.files.writing import write_csv, write_table

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1"]


def test_formulas_stay_text_in_csv(tmp_path):
    write_table(pd.DataFrame({"=name": [*FORMULAS, "-5", "-"], "x": -1.5}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'=name", *(f"'{cell}" for cell in FORMULAS), "-5", "-"]
    assert rows[1][1] == "-1.5"


def test_formulas_stay_text_in_xlsx(tmp_path):
    write_table(pd.DataFrame({"=name": FORMULAS}), tmp_path / "a.xlsx")
    cells = load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [(cell.data_type, cell.value) for cell in cells] == [("s", text) for text in ["=name", *FORMULAS]]


@pytest.mark.parametrize("ending", ["csv", "tsv", "csv.gz", "xlsx", "parquet"])
def test_every_output_format_reads_back(tmp_path, ending):
    table = pd.DataFrame({"id": ["007", "008", "009"], "probability": [0.25, None, 1e-12]})
    write_table(table, tmp_path / f"a.{ending}")
    assert_frame_equal(read_table(tmp_path / f"a.{ending}"), table)


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a.csv") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


def test_the_drafts_of_a_killed_process_are_cleared(tmp_path):
    program = "import os, sys; from bayesad.files.atomic import replacing\nwith replacing(sys.argv[1]): os._exit(9)"
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.csv"], check=False)
    assert (tmp_path / ".a.csv.draft").exists()
    write_table(pd.DataFrame({"x": [1]}), tmp_path / "a.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_a_log_behind_standard_output_is_written_through(tmp_path):
    program = "import pandas, bayesad.files.writing as w; w.write_table(pandas.DataFrame({'x': [1]}), '/dev/stdout')"
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert (tmp_path / "log").read_text().split() == ["earlier", "x", "1"]


@given(
    st.lists(st.tuples(st.floats(), st.text('ab ,"\n\r\té'), st.integers(-9, 9)), min_size=1), st.sampled_from(",\t")
)
@example([(-1.5 * 10.0**power, "", 0) for power in range(-12, 18)], ",")
def test_text_is_written_as_pandas_would_write_it(rows, separator):
    table = pd.DataFrame(rows, columns=["x", 'a,"b', "n"])
    table = table.assign(
        day=pd.to_datetime(table["n"], unit="D"),
        flag=table["n"] > 0,
        some=table["n"].astype("Int64").mask(table["n"] < 0),
    )
    table['a,"b'] = "a" + table['a,"b']
    write_csv(table, file := io.BytesIO(), separator)
    assert file.getvalue().decode() == table.to_csv(sep=separator, index=False, lineterminator="\r\n")
