"""The review page, driven in headless Chromium as a reviewer would use it."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

from bayesad import Detector, Monitor, compare_rates, reference_intervals, reports
from bayesad.monitoring import ControlChart
from tests.benchmarks.rates import simulated_stays
from tests.support import autoregressive, run, simulated_visits

HOSTILE = "</script><img src=x onerror=alert(1)>"
JARGON = (
    r"posterior|\bprior\b|p-value|T²|Gaussian|credible|quantile|Bayes(?!ad)|likelihood|correlation|variance|log odds"
)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


def spoilt_visits(rng):
    table = simulated_visits(rng, 60, d=3).replace({"patient": {"P001": HOSTILE}})
    table.loc[[8, 100, 200], "a"] *= [10, 3, 2.5]
    return table


@pytest.mark.parametrize("extra", [{}, {"row": "A"}], ids=["plain", "with a column named row"])
def test_marks_survive_a_reload_and_are_saved_for_labels(extra, browser, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spoilt_visits(rng).assign(**extra).to_csv("visits.csv", index=False)
    assert run("detect", "visits.csv", "--report", "page.html").exit_code == 0
    page = browser.new_context().new_page()
    problems = []
    for event in "console", "pageerror", "dialog":
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request))
    page.goto((tmp_path / "page.html").as_uri())
    rows = [int(item.get_attribute("data-row")) for item in page.locator("article").all()]
    assert sorted(rows[:3]) == [9, 101, 201] and HOSTILE in page.locator("article[data-row='9']").inner_text()
    assert page.locator("article[data-row='9'] svg polyline").get_attribute("points").count(",") == 6

    comment = f'=1+1, "é" {HOSTILE}'
    page.keyboard.type("wc" + comment)
    page.keyboard.press("Enter")
    page.keyboard.type("fu")
    page.reload()
    assert page.locator("#progress").inner_text() == f"3 of {len(rows)} marked."
    assert page.locator("article input").nth(1).input_value() == comment
    page.locator("article").nth(3).get_by_role("button", name="Fine").click()
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as("labels.csv")
    assert not problems and pd.read_csv("labels.csv", index_col=0).loc[rows[1]].tolist() == ["0", f"'{comment}"]

    assert run("detect", "visits.csv", "--labels", "labels.csv", "--out", "again.csv").exit_code == 0
    probabilities = pd.read_csv("again.csv")["probability"][np.subtract(rows[:4], 1)].tolist()
    assert [probabilities[place] for place in (0, 1, 3)] == [1, 0, 0] and 0 < probabilities[2] < 1


def process(rng):
    line = pd.DataFrame(autoregressive(rng, 900, 2, 0.5), columns=["flow", "heat"])
    return Monitor().fit(line[:600]).run(line[600:].assign(heat=line["heat"] + 5 * (line.index > 800)))


RESULTS = {
    "visits": lambda rng: Detector().fit(spoilt_visits(rng)).assess(),
    "rates": lambda rng: compare_rates(simulated_stays(rng, 12)[0], "died", "hospital", context=["age"]),
    "intervals": lambda rng: reference_intervals({"ALT": rng.lognormal(3, 0.4, 300), "Na": rng.normal(140, 2, 300)}),
    "monitor": process,
    "chart": lambda rng: ControlChart().fit(rng.normal(size=40)).assess(),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_a_page_has_plain_words_outside_its_methods_no_repeat_and_labelled_axes(kind, rng, tmp_path, monkeypatch):
    axes = []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: axes.append(figure.axes[0]) or save(figure, *a, **k))
    RESULTS[kind](rng).report(tmp_path / "page.html")
    body = (tmp_path / "page.html").read_text("utf-8").partition("<body>")[2].partition("<h2>Methods")[0]
    assert not re.findall(JARGON, re.sub("<[^>]*>", " ", body))
    paragraphs = re.findall(r"<p>([^<]{30,})", body)
    assert len(paragraphs) == len(set(paragraphs))
    assert axes and all(ax.get_xlabel() and ax.get_ylabel() for ax in axes)


def test_the_map_shows_where_a_site_differs(rng):
    table = simulated_visits(rng, 160, d=3)
    table.loc[table["site"] == "C", "b"] += 12
    ax = reports.plot_levels(Detector().fit(table).assess(), "site", Figure().add_subplot())
    row, column = np.unravel_index(np.nanargmax(scores := ax.collections[0].get_array().filled(np.nan)), scores.shape)
    assert (ax.get_yticklabels()[row].get_text(), ax.get_xticklabels()[column].get_text()) == ("C", "b")
