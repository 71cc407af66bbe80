"""What the README shows is what the command prints, and what the benchmarks page says."""

import re
import runpy
import shlex

from tests.support import ROOT, blocks, run

README = ROOT / "README.md"


def rows_of(page):
    lines = (line.strip("|").split("|") for line in page.read_text("utf-8").splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line] for line in lines]


def test_the_output_is_that_of_the_first_command(capsys):
    runpy.run_path(str(ROOT / "examples/breast_cancer.py"), run_name="__main__")
    arguments = re.search(r"\| uv run bayesad (.*)", blocks(README, "sh")[0])[1]
    printed = run(*shlex.split(arguments), stdin=(table := capsys.readouterr().out)).stdout
    longer = run(*shlex.split(arguments), "--top", 8, stdin=table).stdout
    assert re.findall(r"B\d{3} +(\d) +(?:yes|no)", longer) == ["1"] * 8
    assert printed.split()[: len(shown := blocks(README, "text")[0].split())] == shown
    assert re.findall(r"(?m)^  (.*): fail\.", printed) == ["p is determined"]


def test_the_figures_are_the_held_out_ones_of_the_benchmarks_page():
    rows = rows_of(ROOT / "docs/benchmarks.md")
    ours = {row[0]: [row[1], row[3]] for row in rows if len(row) == 9}
    peers = [row[1:] for row in rows if row[0] in ("IForest", "KNN", "LOF", "ECOD")]
    best = [max(column, key=lambda cell: float(cell.replace("−", "-"))) for column in zip(*peers, strict=True)]
    expected = [
        ours["mixed"] + best[:2],
        ours["reviewed"] + ["", ""],
        ours["reference"] + best[2:4],
        ours["planted"] + best[4:],
    ]
    of_streams = [[row[2], *row[4:7]] for row in rows if len(row) == 8 and row[0].startswith("All")]
    shown = [row[1:] for row in rows_of(README) if len(row) == 5]
    assert shown[1:5] == expected and shown[6:] == of_streams and len(of_streams) == 2


def test_links_lead_somewhere():
    pages = README, *(ROOT / "docs").glob("*.md")
    links = [
        page.parent / own for page in pages for own in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []
