"""The code in the README and the docs runs on simulated files."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from tests.benchmarks.rates import simulated_stays
from tests.meaning import album, cloth, log, notes, plain_network
from tests.support import ROOT, autoregressive, blocks, run, simulated_results, simulated_visits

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
        "rings": pd.DataFrame({"sample": np.repeat(range(40), 5), "diameter": rng.normal(74, 0.01, 200)}),
        "cans": pd.DataFrame({"defective": rng.binomial(50, 0.2, 40), "inspected": 50}),
        "stays": simulated_stays(rng, 12)[0],
        "wards": pd.DataFrame({"ward": list("abcdefgh"), "falls": rng.poisson(12, 8), "bed_days": 900}),
        "good": line[:1000],
        "payments": pd.DataFrame(rng.integers(100, size=(500, 3)), columns=["from", "to", "amount"]),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    for name in "good", "new":
        album(Path(name), [cloth(rng) for _ in range(12)])


def run_example_of(page):
    for name in re.findall(r"`python (examples/\w+.py)`", page.read_text("utf-8")):
        runpy.run_path(str(ROOT / name), run_name="__main__")


def commands(page):
    return re.findall(r"^(?:cat (\S+) \| )?bayesad (.*)", "".join(blocks(page, "sh")), re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, rng):
    write_files(rng)
    run_example_of(page)
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), names)
    assert any(getattr(value, "__module__", "").startswith("bayesad") for value in names.values())
    for piped, arguments in commands(page):
        result = run(*shlex.split(arguments), stdin=piped and Path(piped).read_bytes())
        assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("name", ["tutorial", "clinics", "monitoring", "research"])
def test_a_guide_shows_what_its_first_command_prints(name):
    page = ROOT / f"docs/{name}.md"
    run_example_of(page)
    if ".to_csv(" in (first_block := blocks(page, "python")[0]):
        exec(first_block, {})
    printed = [word for word in run(*shlex.split(commands(page)[0][1])).stdout.split() if set(word) != {"─"}]
    shown = blocks(page, "text")[0].split()
    assert printed[: len(shown)] == shown
