import io

import pandas as pd
from openpyxl import load_workbook

from tests.support import run, simulated_results, simulated_visits


def test_a_long_file_needs_no_option(rng, tmp_path):
    results = simulated_results(rng).replace({"patient": {"P001": "<b>P1</b>"}})
    results.loc[8, "value"] = "0.4"
    results.to_csv(path := tmp_path / "labs.csv", index=False)
    printed = run(
        "detect", path, "--by", "site", "--out", tmp_path / "out.xlsx", "--report", tmp_path / "r.html"
    ).stdout
    assert "A long table: value holds" in printed and "By site: none of 8 stands out." in printed
    written = pd.read_excel(tmp_path / "out.xlsx")
    assert written.loc[written["flag"], ["patient", "test", "unit"]].to_numpy().tolist() == [
        ["<b>P1</b>", "ALB", "g/dL"]
    ]
    page = (tmp_path / "r.html").read_text()
    assert "<b>P1" not in page
    assert all(f"<h2>{heading}</h2>" in page for heading in ("By site", "Flagged rows by patient", "Which cells"))


def test_a_saved_model_takes_history_and_marks_cells(rng, tmp_path):
    visits = simulated_visits(rng).rename(columns={"f": "score"})
    model = tmp_path / "model"
    out = tmp_path / "out.xlsx"
    visits.to_csv(earlier := tmp_path / "visits.csv", index=False)
    (rules := tmp_path / "rules.txt").write_text("b > 0\n")
    run("fit", earlier, "--clean", "--entity", "patient", "--rule", rules, "--missing", "a=-1,ND", "--out", model)
    today = visits[5::6].assign(date="2024-03-25").reset_index(drop=True)
    today.loc[0, "score"] += 20 if today.loc[0, "score"] < 50 else -20
    today.loc[1, "a"] = -1
    today.loc[2, "b"] = -3
    result = run("detect", "-", "--model", model, "--history", earlier, "--out", out, stdin=today.to_csv(index=False))
    assert result.exit_code == 0, result.stderr
    header, *rows = load_workbook(out).active.rows
    marked = {
        (cell.row - 2, header[cell.column - 1].value)
        for row in rows
        for cell in row
        if cell.fill.fgColor.rgb == "00F8A978"
    }
    assert marked == {(0, "input_score"), (2, "b")}
    assert "--history goes with" in run("detect", earlier, "--history", earlier).stderr


def test_recognition_can_be_turned_off(rng):
    text = simulated_visits(rng, 30).to_csv(index=False)
    result = run("detect", "-", "--entity", "none", "--out", "-", stdin=text)
    assert len(pd.read_csv(io.StringIO(result.stdout))) == 180 and "others with its patient" not in result.stderr
