"""One table has one reading, whatever wrote it. What cannot be read, or written, is said."""

import io
import re
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from openpyxl.chart import BarChart
from pandas.testing import assert_frame_equal
from PIL import Image

from bayesad import DataWarning, Detector, InputError, read_table
from bayesad.files.formats.parquet import parquet_folder
from bayesad.files.photographs import pixels_of, table_of_photographs, white_of
from bayesad.files.writing import write_table
from tests.support import measurements, shared_path


def read(text, **options):
    return read_table(io.BytesIO(text if isinstance(text, bytes) else text.encode()), **options)


def test_a_test_named_na_is_judged(rng):
    lines = pd.DataFrame({"id": np.arange(300) // 3, "test": ["Na", "K", "Cl"] * 100})
    lines["value"] = (np.tile([140, 4, 100], 100) * rng.normal(1, 0.02, 300)).round(1).astype(object)
    lines.loc[30, "value"] = 190
    lines.loc[33, "value"] = "NA"
    table = Detector(long=("test", "value")).fit(read(lines.to_csv(index=False))).assess().table
    assert table["flag"][30] and table["probability"].isna().to_numpy().nonzero()[0].tolist() == [33]


@pytest.mark.parametrize("word", ["NA", "None", "null", "n/a", "?", "Nan"])
def test_a_word_that_may_mean_missing_is_a_level_like_any_other(word, rng):
    table = measurements(rng).round(2).assign(country=rng.choice(["ZA", "BW", "XX"], 200, p=[0.6, 0.37, 0.03]))
    text = table.to_csv(index=False)
    plain, worded = (Detector().fit(read(content)) for content in (text, text.replace("XX", word)))
    np.testing.assert_allclose(worded.assess().table["score"], plain.assess().table["score"])
    one = table[table["country"] == "XX"][:1].to_csv(index=False)
    assert worded.score_samples(read(one.replace("XX", word))) == pytest.approx(plain.score_samples(read(one)))


def test_spaces_part_columns_and_a_list_is_no_number():
    text = shared_path("factory/boiler.csv").read_text()
    assert_frame_equal(read(text.replace(",", " ")), read(text))


def test_lists_of_numbers_stay_text_and_thousands_do_not():
    assert read("id;doses\na;1,2,5,10\nb;10,20,50,100\nc;1,10,100\n")["doses"].tolist()[1:] == [
        "10,20,50,100",
        "1,10,100",
    ]
    assert read("id;pay\na;1,20,500\nb;12,50,000\n")["pay"].tolist() == [120_500, 1_250_000]
    assert read("amount\n1 200\n3 400\n")["amount"].tolist() == [1200, 3400]


@pytest.mark.parametrize("name", ["WBC (×10^9/L)", "Größe", "µg/L", "°C", "m²", "€", "año", "“a”", "Ø mm"])
def test_one_western_character_is_read_as_western(name, rng):
    assert name in read(measurements(rng).rename(columns={"b": name}).to_csv(index=False).encode("cp1252"))


def test_an_infinite_cell_is_named_and_the_rest_is_judged(rng):
    table = measurements(rng)
    table.loc[4, "b"] = np.inf
    table.loc[9, "a"] = 40
    with pytest.warns(DataWarning, match="inf in 'b', row 5"):
        found = Detector().fit(read(table.to_csv(index=False))).assess().table
    assert found["flag"][9] and found["probability"].notna().all()


def workbook(rows, formats=(), change=lambda name, markup: markup, chart_first=False):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for letter, number_format in formats:
        for cell in book.active[letter][1:]:
            cell.number_format = number_format
    if chart_first:
        book.create_chartsheet("chart", 0).add_chart(BarChart())
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(changed := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name).decode()))
    return changed.getvalue()


ROWS = [["lot", "yield", "note"], *([40 + row, 0.4 + row / 1000, f"n{row}"] for row in range(6))]
FORMATS = ("A", "00000"), ("B", "0.0%")
SHOWN = "lot,yield,note\n" + "".join(f"000{40 + row},40.{row}%,n{row}\n" for row in range(6))


def prefixed(name, markup):
    if not re.search("worksheets/|workbook.xml$|styles", name):
        return markup
    return re.sub(r"<(/?)(?=\w+[ />])", r"<\1x:", markup).replace('xmlns="', 'xmlns:x="')


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"change": lambda _, markup: re.sub(r"<fill>.*?</fill>", "<fill/>", markup)},
        {"change": prefixed},
        {"chart_first": True},
    ],
    ids=["plain", "empty fill", "prefix", "chart sheet"],
)
def test_a_sheet_reads_as_its_csv_does(options):
    assert_frame_equal(read(workbook(ROWS, FORMATS, **options)), read(SHOWN))


def test_a_sheets_decimals_are_numbers_under_a_name_that_ends_like_a_key():
    assert read(workbook([["bladewid", "b"], [12.345, 1], [3.5, 2], [4, 3]]))["bladewid"].tolist() == [12.345, 3.5, 4]


def test_an_escaped_return_is_one_and_a_far_cell_is_refused_at_once():
    escaped = workbook(ROWS, change=lambda _, markup: markup.replace(">n1<", ">n_x000D_1<"))
    assert read(escaped)["note"][1] == "n\r1"
    far = workbook(ROWS, change=lambda _, markup: markup.replace('"C7"', '"ZZ999999"').replace('r="7"', 'r="999999"'))
    with pytest.raises(InputError, match="limit"):
        read(far)


@pytest.mark.parametrize("fitted_in_per_cent", [False, True])
def test_per_cent_and_fractions_meet_between_a_fit_and_a_batch(fitted_in_per_cent, rng):
    table = measurements(rng).assign(share=rng.normal(40, 3, 200).round(1))
    per_cent = read(table.assign(share=table["share"].astype(str) + "%").to_csv(index=False))
    fractions = read(table.assign(share=table["share"] / 100).to_parquet())
    fitted, batch = (per_cent, fractions) if fitted_in_per_cent else (fractions, per_cent)
    detector = Detector(clean=True).fit(fitted)
    with pytest.warns(DataWarning, match="share is in per cent in one table"):
        np.testing.assert_allclose(detector.assess(batch).table["score"], detector.assess(fitted).table["score"])


def test_parquet_reads_as_csv_does():
    table = pd.DataFrame(
        {
            "grade": pd.Categorical(["1", "2", None]),
            "day": ["03/02/2025", "04/02/2025", "05/02/2025"],
            "dose": np.float32([0.1, 0.2, 0.3]),
            "bladewid": [12.0, 13.65, 10.2],
            "land": [" NA", "", "ZA"],
        }
    )
    assert_frame_equal(read(table.to_parquet(), day_first=True), read(table.to_csv(index=False), day_first=True))


def test_parquet_of_other_programs(tmp_path):
    far = pa.table({"until": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    for key in "north", "__HIVE_DEFAULT_PARTITION__":
        (folder := tmp_path / f"site={key}").mkdir()
        pq.write_table(far, folder / "0.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(folder / "0.parquet")["until"].dt.year.tolist() == [9999]
    whole = parquet_folder(tmp_path).compute()
    assert whole["site"].isna().tolist() == [True, False] and (whole["until"].dt.year == 9999).all()
    pq.write_table(pa.table({"name": pa.array([b"M\xfcller"]).view(pa.string())}), tmp_path / "latin")
    with pytest.raises(InputError, match=r"'name' is not valid.*UTF-8"):
        read_table(tmp_path / "latin")


def xport(folder, table, name="LB", **options):
    pyreadstat.write_xport(table, folder / "a.xpt", table_name=name, file_format_version=5, **options)
    return (folder / "a.xpt").read_bytes()


def test_sas_members_are_told_apart_and_a_short_file_is_refused(rng, tmp_path):
    first = measurements(rng, 50).round(2)
    second = measurements(rng, 30, 2).round(2)
    content = xport(tmp_path, first)
    both = content + xport(tmp_path, second, "VS")[240:]
    with pytest.raises(InputError, match=r"several tables: LB.*VS"):
        read(both)
    assert_frame_equal(read(both, sheet="lb"), first)
    assert_frame_equal(read(both, sheet="VS"), second)
    for cut in 7, 80, len(content) - 400:
        with pytest.raises(InputError, match=r"cut short|cannot be read"):
            read(content[:-cut])


def test_sas_times_past_a_day_and_encodings(tmp_path):
    table = pd.DataFrame({"took": [3600.0, 90_000], "who": ["Mzller", "b"]})
    content = xport(tmp_path, table, variable_format={"took": "TIME8."}).replace(b"Mzller", b"M\xfcller")
    with pytest.raises(InputError, match="--encoding"):
        read(content)
    found = read(content, encoding="cp1252")
    assert found["took"].dt.total_seconds().tolist() == [3600, 90_000] and found["who"][0] == "Müller"


def test_an_option_that_cannot_apply_is_named(rng):
    with pytest.warns(DataWarning, match="Not used, since the file is Parquet: --encoding"):
        read(measurements(rng).to_parquet(), encoding="cp1252")


def test_a_workbook_keeps_every_character_and_infinity_or_is_refused(tmp_path):
    table = pd.DataFrame({"text": ["a\ufffeb", "c\x01d", "_x000D_", "e\rf"], "score": [np.inf, -np.inf, 1, 2]})
    write_table(table, tmp_path / "a.xlsx")
    openpyxl.load_workbook(tmp_path / "a.xlsx")
    back = read_table(tmp_path / "a.xlsx")
    assert back["text"].tolist() == table["text"].tolist() and back["score"].tolist() == table["score"].tolist()
    with pytest.raises(InputError, match="32,767 characters, and one in 'text' has 40,000"):
        write_table(table.assign(text="x" * 40_000), tmp_path / "a.xlsx")


def test_sixteen_bit_images_share_one_scale_and_other_files_are_named(tmp_path):
    for name, level in ("dim", 3000), ("bright", 48_000):
        Image.fromarray(np.full((8, 8), level, np.uint16)).save(tmp_path / f"{name}.png")
    (tmp_path / "phone.heif").write_bytes(b"")
    with pytest.warns(DataWarning, match=r"phone\.heif"):
        paths = table_of_photographs(tmp_path)["image"]
    for white in white_of(paths), 0:
        assert [pixels_of(path, 4, white).mean() for path in paths] == [187, 12]
    assert pixels_of(paths[1], 4, white_of(paths[1:])).mean() == 187
