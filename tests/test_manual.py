"""The examples, and the code in the README and the docs, run on simulated files."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from tests.meaning import album, cloth, log, notes, plain_network
from tests.support import ROOT, autoregressive, run, simulated_results, simulated_visits

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    with plain_network():
        yield
    pyplot.close("all")


def write_files(rng):
    n = 200
    ill = np.arange(n) % 20 == 0
    labs = pd.DataFrame({"Age": rng.integers(20, 80, n), "Sex": rng.choice(["f", "m"], n)})
    labs = labs.assign(
        AST=rng.lognormal(3.2 + 2 * ill, 0.3), ALB=rng.normal(42 - 20 * ill, 3), CHOL=rng.normal(5, 1, n)
    )
    labs.to_excel("labs.xlsx", index=False)
    line = pd.DataFrame(autoregressive(rng, 1200, 2, 0.8), columns=["flow", "heat"])
    tables = {
        "labs": labs,
        "donors": labs[~ill],
        "outcomes": labs.assign(ill=ill),
        "lengths": pd.DataFrame({"mm": rng.normal(size=60) + 6 * (rng.random(60) < 0.5)}),
        "rain": pd.DataFrame({"day": pd.date_range("2000-01-01", periods=5000), "mm": rng.exponential(6, 5000)}),
        "visits": simulated_visits(rng, 40),
        "today": simulated_visits(rng, 5, 1).assign(date="2024-06-01"),
        "results": simulated_results(rng),
        "jobs": pd.DataFrame({"note": notes(rng, 100), "minutes": rng.lognormal(3, 0.3, 100)}),
        "log": log(rng, 40),
        "line": line,
        "good": line[:1000],
        "payments": pd.DataFrame(rng.integers(100, size=(500, 3)), columns=["from", "to", "amount"]),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    for name in "good", "new":
        album(Path(name), [cloth(rng) for _ in range(12)])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def commands(page):
    return re.findall(r"^(?:cat (\S+) \| )?bayesad (.*)", "".join(blocks(page, "sh")), re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, rng):
    write_files(rng)
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), names)
    assert any(getattr(value, "__module__", "").startswith("bayesad") for value in names.values())
    for piped, arguments in commands(page):
        result = run(*shlex.split(arguments), stdin=piped and Path(piped).read_bytes())
        assert result.exit_code == 0, result.stderr


def test_the_readme_shows_what_its_first_command_prints(capsys):
    runpy.run_path(str(ROOT / "examples/breast_cancer.py"), run_name="__main__")
    arguments = re.search(r"\| uv run bayesad (.*)", blocks(PAGES[0], "sh")[0])[1]
    printed = run(*shlex.split(arguments), stdin=capsys.readouterr().out).stdout
    assert printed.splitlines()[:2] == blocks(PAGES[0], "text")[0].splitlines()[:2]
    assert " 0 failed" in printed


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("clinical_flagging", "With ten labels, on the other rows: Found"),
        ("research_script", "calibration: pass"),
        ("model_selection", "Chose "),
        ("trial_monitoring", "too little spread"),
        ("maintenance_notes", "note is unusual in its wording"),
        ("factory", "flow is frozen"),
        ("gallery", "flagged by all 6 methods"),
    ],
)
def test_an_example_runs(script, words, capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / f"examples/{script}.py"))
    assert words in capsys.readouterr().out


def test_the_api_reference_is_up_to_date():
    assert runpy.run_path(str(ROOT / "docs/build_api.py"))["build"]() == (ROOT / "docs/api.md").read_text("utf-8")


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []
