import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

from bayesad import DataWarning, InputError, read_table
from bayesad.files import limits
from bayesad.files.formats.lines import Chunk, Records, as_grid, split
from bayesad.files.parsing.conversion import Conventions
from bayesad.files.parsing.dates import as_seconds, read_times
from bayesad.files.reading import Reading

CLEAN = """id,taken,site,temp,load
007,2025-03-13,Süd,20.5,1200.25
008,2025-03-14,North,-1.25,980.5
009,2025-03-15,North,,1500.75
010,2025-03-16,Süd,19.75,2100.5
011,2025-03-17,Süd,21.5,1100.5
"""
EXPECTED = pd.DataFrame(
    {
        "id": ["007", "008", "009", "010", "011"],
        "taken": pd.date_range("2025-03-13", periods=5, unit="us"),
        "site": ["Süd", "North", "North", "Süd", "Süd"],
        "temp": [20.5, -1.25, np.nan, 19.75, 21.5],
        "load": [1200.25, 980.5, 1500.75, 2100.5, 1100.5],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text, encoding="utf-8", **options):
    return read_table(io.BytesIO(text.encode(encoding) if isinstance(text, str) else text), **options)


def with_dates(spelling):
    text = CLEAN
    for day in EXPECTED["taken"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(spelling))
    return text


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "German thousands": GERMAN.replace(";1200", ";1.200").replace(";2100", ";2.100"),
    "English thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "spaced thousands": GERMAN.replace(";1200", ";1\u202f200"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Line 3, night shift\n\n" + CLEAN,
    "padded title": "Line 3,,,,\nBatch:,12,,,\n,,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n009", "\n\n   \n,,,,\n009") + "\n\n",
    "repeated header": CLEAN.replace("\n009", "\nid,taken,site,temp,load\n009"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-1.25", "−1.25"),
    "negative in brackets": CLEAN.replace("-1.25", "(1.25)"),
    "sign last": CLEAN.replace("-1.25", "1.25-"),
    "full-width digits": CLEAN.replace("20.5", "２０．５"),
    "units in cells": CLEAN.replace("5\n", "5 kg\n"),
    **{f"missing as {word}": CLEAN.replace(",,", f",{word},") for word in ["NA", "n/a", "NULL", "-", "?", "#N/A"]},
    **{f"dates as {form}": with_dates(form) for form in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d"]},
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_file_as_people_save_it_reads_like_a_clean_one(form):
    assert_frame_equal(read(SAME_TABLE[form]), EXPECTED)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("load\n", "load\n,,,°C,kN\n"),
        CLEAN.replace("load\n", "load\n,,,-,-\n"),
        f"```csv\n{CLEAN}```\n",
        CLEAN + "Total,,,60.5,6882.5\n",
        CLEAN + "\nExported from line 3\n",
    ],
)
def test_units_totals_and_remarks_are_left_out_and_named(text):
    with pytest.warns(DataWarning, match=r"Left out .* line \d"):
        assert_frame_equal(read(text), EXPECTED)


def test_a_last_row_with_an_identifier_alone_is_kept():
    assert read("name,a,b\nAnn,1,2\nBob,3,4\nCy,5,7\nDi,,\n")["name"].tolist() == ["Ann", "Bob", "Cy", "Di"]


def test_limits_and_stray_words_stay_as_text_among_numbers():
    column = read("crp;n\n<0,01;1\n2,5;2\nclotted;3\n> 1000;4\n")["crp"]
    assert column.tolist() == ["<0.01", 2.5, "clotted", ">1000"]


def test_long_identifiers_keep_every_digit():
    assert read("id,x\n12345678901234567891,1\n12345678901234567892,2\n")["id"][1] == "12345678901234567892"


def test_a_file_without_a_header_loses_no_row():
    with pytest.warns(DataWarning, match="--header-row"):
        assert read("1.5,2\n3.5,1\n2.5,4\n0.5,3\n").shape == (4, 2)


def test_columns_named_by_numbers_are_a_header():
    assert list(read("0,1\n3.5,1\n2.5,4\n0.5,3\n").columns) == ["0", "1"]


def test_row_names_without_a_heading_do_not_shift_the_columns():
    assert read('"a","b"\n"1",5.5,6\n"2",7.5,8\n"3",9.5,1\n')["a"].tolist() == [5.5, 7.5, 9.5]


def test_a_comma_with_two_readings_names_the_option_that_settles_it():
    text = "a;b\n1,234;5\n2,345;6\n"
    with pytest.raises(InputError, match=r"'1,234'.*--decimal"):
        read(text)
    assert read(text, decimal=",")["a"].tolist() == [1.234, 2.345]
    assert read(text, decimal=".")["a"].tolist() == [1234, 2345]


def test_another_column_settles_the_decimal_mark():
    assert read("a;b\n1.234;5,5\n2.345;6,25\n")["a"].tolist() == [1234, 2345]


def test_a_date_with_two_readings_is_not_guessed():
    text = "day,x\n03/02/2025,1\n04/02/2025,2\n"
    with pytest.warns(DataWarning, match=r"'03/02/2025'.*--day-first"):
        assert read(text)["day"][0] == "03/02/2025"
    assert read(text, day_first=True)["day"][0] == pd.Timestamp("2025-02-03")
    assert read(text, day_first=False)["day"][0] == pd.Timestamp("2025-03-02")


def test_one_column_of_decimal_commas_is_not_split_silently():
    text = "weight\n1,5\n2,25\n3,1\n"
    with pytest.raises(InputError, match="--separator"):
        read(text)
    assert read(text, separator="")["weight"].tolist() == [1.5, 2.25, 3.1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "More than one column is named 'a'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "3,4,5\n", "Line 302 has more cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 is never closed"),
        ("a,b\n" + "1,2\n" * 300 + "x\0,4\n", "Line 302 .*NUL"),
        ("a,b\nx\0,4\n" + "1,2\n" * 300, "Line 2 .*NUL"),
        ("a b\n1.5 2\n3.5 4 5\n", "--separator space"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cut short"),
        (b"PAR1 and then nothing", "Parquet file is damaged"),
        (b"PK\x03\x04 and then nothing", "not an xlsx"),
        (",".join(f"c{j}" for j in range(5001)) + "\n" + "1," * 5000 + "1\n", "5,001 columns"),
        ("a,b\n1," + "x" * 100_001 + "\n", "100,001 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_file_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/worksheets/sheet1.xml", "0" * 20_000)
    for content in gzip.compress(b"1,2\n" * 5000), archive.getvalue():
        with pytest.raises(InputError, match="unpacks to more than the limit"):
            read(content)


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Readings from line 3"]}).to_excel(book, sheet_name="Notes", index=False)
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Line 3"
    assert_frame_equal(read_table(tmp_path / "a.xlsx"), EXPECTED)


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        EXPECTED.to_excel(book, sheet_name="March", index=False)
        EXPECTED.assign(load=1.5).to_excel(book, sheet_name="April", index=False)
    with pytest.raises(InputError, match=r"'March', 'April'.*--sheet"):
        read_table(tmp_path / "a.xlsx")
    assert (read_table(tmp_path / "a.xlsx", sheet="April")["load"] == 1.5).all()


def written(table, form):
    if form in ("xlsx", "parquet"):
        file = io.BytesIO()
        getattr(table, "to_excel" if form == "xlsx" else "to_parquet")(file, index=False)
        return file.getvalue()
    separator, decimal, encoding = form
    return table.to_csv(index=False, sep=separator, decimal=decimal, float_format="%.4f").encode(encoding)


ROWS = st.tuples(
    st.sampled_from(["plain", "two words", "semi;colon", "com,ma", 'quo"te', "O'Brien", "Größe"]),
    st.integers(-(10**10), 10**10).map(lambda whole: whole / 10**4),
    st.integers(-(10**6), 10**6),
    st.none() | st.integers(0, 1000).map(lambda whole: whole / 8),
)
FORMS = st.sampled_from(["xlsx", "parquet"]) | st.tuples(
    st.sampled_from(",;\t|"), st.sampled_from(".,"), st.sampled_from(["utf-8", "utf-16", "cp1252"])
)


@given(st.lists(ROWS, min_size=3, max_size=30), FORMS)
def test_any_table_in_a_supported_form_reads_back_the_same(rows, form):
    table = pd.DataFrame(rows, columns=["label", "x", "count", "sparse"]).astype({"sparse": float})
    assert_frame_equal(read(written(table, form)), table, check_dtype=False, rtol=1e-12)


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        (["ΔT", "pCO₂", "normal"], "utf-8"),
        (["saison", "été", "hiver"], "cp1252"),
        (["prix", "12 €", "n'importe"], "cp1252"),
        (["смена", "утренняя", "вечерняя"], "cp1251"),
        (["温度", "正常です", "異常あり"], "cp932"),
    ],
)
def test_encodings(words, encoding):
    table = read(f"{words[0]},x\n" + f"{words[1]},1.5\n{words[2]},2.5\n{words[2]},3\n" * 3, encoding)
    assert [table.columns[0], *table.iloc[:2, 0]] == words


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "cp1252") for word in ["Süd", "año", "en €", "Öl"]),
        ("вес", "cp1251"),
        ("圧力", "cp932"),
        ("ΔT", "utf-8"),
    ],
)
def test_one_word_among_many_figures_keeps_its_letters(word, encoding):
    text = "label,x,count\n" + "".join(f"plain,1.5,{row}\n{word},2.5,4\n" for row in range(100))
    assert read(text, encoding)["label"][1] == word


@pytest.mark.parametrize("last", ["Max,4,9", "SD,9,3", "Count,7,1"])
def test_a_last_row_that_only_sounds_like_a_total_is_kept(last):
    assert len(read(f"who,a,b\nAnn,1,2\nBob,3,4\nCy,5,7\nDi,6,8\n{last}\n")) == 5


@pytest.mark.parametrize(
    "last", ["Max,6,8", "SD,2.22,2.8", "Count,4,4", "Grand total,15,21", "Mean,3.75,5.25\nMin,1,2"]
)
def test_a_row_that_summarises_the_others_is_left_out(last):
    with pytest.warns(DataWarning, match="line 6"):
        assert len(read(f"who,a,b\nAnn,1,2\nBob,3,4\nCy,5,7\nDi,6,8\n{last}\n")) == 4


@pytest.mark.parametrize(
    ("name", "cells", "options", "second"),
    [
        ("month", ["Jan-15", "Feb-15", "Mar-15"], {}, "2015-02-01"),
        ("birth date", ["01/03/80", "13/02/45", "04/05/01"], {}, "1945-02-13"),
        ("hour", ["06/01/14 00", "06/01/14 01", "06/13/14 02"], {}, "2014-06-01 01:00"),
        ("hour", ["06/01/14 00", "06/01/14 01", "06/01/14 02"], {"date_format": "%y/%m/%d %H"}, "2006-01-14 01:00"),
        ("when", ["01 01 2018 00:10", "01 01 2018 00:20", "13 01 2018 00:30"], {}, "2018-01-01 00:20"),
        ("when", ["3/13/2025", "3/14/2025 1:05 PM", "3/15/2025 12:00 AM"], {}, "2025-03-14 13:05"),
        ("when", ["01JAN2020:08:00:00", "02JAN2020:09:30:00", "03JAN2020:08:00:00"], {}, "2020-01-02 09:30"),
        ("when", ["Mon, March 3rd 2025", "Tue, March 4th 2025", "Wed, March 5th 2025"], {}, "2025-03-04"),
        ("day", ["20250301", "20250302", "20250303"], {"date_format": {"Day": "%Y%m%d"}}, "2025-03-02"),
    ],
)
def test_dates_as_people_write_them(name, cells, options, second):
    table = read(pd.DataFrame({name: cells, "x": [1.5, 2, 4]}).to_csv(index=False), **options)
    assert table[name][1] == pd.Timestamp(second)


def test_a_column_has_one_order_of_day_and_month():
    with pytest.raises(InputError, match=r"'13/02/2025' in row 3.*--date-format"):
        read("day,x\n11/02/2025,1\n12/02/2025,2\n13/02/2025,4\n", day_first=False)
    with pytest.warns(DataWarning, match="is not a date like"):
        assert read("day,x\n14/02/2025,1\n02/15/2025,2\n16/02/2025,4\n")["day"][1] == "02/15/2025"


def test_spreadsheet_serials_and_arrow_times_are_times():
    moments = pd.Series(pd.date_range("2025-03-01", periods=3, freq="6h"))
    zoned = moments.dt.tz_localize("Europe/Berlin")
    assert read_times(pd.Series([45717.0, 45717.25, 45717.5], name="Date")).tolist() == moments.tolist()
    assert read_times(zoned.convert_dtypes(dtype_backend="pyarrow")).tolist() == zoned.tolist()
    assert as_seconds(read_times(moments.dt.time.astype("time64[us][pyarrow]"))).tolist() == [0, 21_600, 43_200]


def test_a_reference_settles_what_a_later_file_leaves_in_doubt():
    reference = read("day;x\n13/03/2025;1,5\n14/03/2025;2,25\n")
    later = "day;x\n01/04/2025;1,250\n02/04/2025;2,500\n"
    assert read(later, like=reference).iloc[0].tolist() == [pd.Timestamp("2025-04-01"), 1.25]


def test_formulas_without_values_are_named_and_merged_cells_fill_their_rows(tmp_path):
    book = Workbook()
    for row in ["ward", "a", "b"], ["east", 1, 2], [None, 3, "=B3*2"], [None, 5, 6], ["west", 7, 8]:
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(DataWarning, match="no saved value: C3"):
        assert read_table(tmp_path / "a.xlsx")["ward"].tolist() == ["east", "east", "east", "west"]


@pytest.mark.parametrize("version", [5, 8])
def test_a_sas_transport_file(version, tmp_path):
    table = pd.DataFrame({"USUBJID": ["007", "008", "009"], "AVAL": [0.0, np.nan, -1.25], "ADT": EXPECTED["taken"][:3]})
    pyreadstat.write_xport(table, tmp_path / "lb.xpt", file_format_version=version)
    assert_frame_equal(read_table(tmp_path / "lb.xpt"), table, check_dtype=False)


def test_a_long_column_of_numbers_comes_back_as_it_was_spelt(rng):
    spellings = rng.choice(["1.50", "2", "", "1e-05", "0.25", "-0.0", "3.0", "NA"], 12_000)
    content = "x,y\n" + "".join(f"{spelling},1\n" for spelling in spellings)
    read = Reading().read(io.BytesIO(content.encode()), Conventions())
    assert read.table["x"].dtype == float and read.as_written(["x"])["x"].fillna("").tolist() == spellings.tolist()


@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_a_name_may_have_a_line_break_and_follow_a_byte_order_mark(encoding):
    content = '\ufeffid,x,"Glucose\nmg/dL"\n' + "".join(f"p{row},{row}.5,9{row}\n" for row in range(6))
    table = read_table(io.BytesIO(content.encode()), encoding=encoding)
    assert list(table) == ["id", "x", "Glucose mg/dL"] and table["id"].tolist() == [f"p{row}" for row in range(6)]


@given(st.lists(st.text('a1 ,;"\t\\é', max_size=8), min_size=1, max_size=4), st.sampled_from([",", ";", "\t", ""]))
@example(['"\ta"\t1'], "\t")
def test_lines_that_are_parsed_in_one_step_give_the_cells_of_the_parser_of_single_lines(lines, separator):
    width = len(split(lines[0], separator))
    if plain := Records(separator, is_lenient=False, width=width).take_plain(lines):
        one_by_one = Chunk.of_records(Records(separator, is_lenient=False).feed(lines, is_last=True), width)
        assert_frame_equal(as_grid([plain], width), as_grid([one_by_one], width))


def test_quoted_cells_are_parsed_in_one_step():
    chunk = Records(",", is_lenient=False, width=2).take_plain(['"a ""b"", c",1', ',""'])
    assert as_grid([chunk], 2).to_numpy().tolist() == [['a "b", c', "1"], ["", ""]]
