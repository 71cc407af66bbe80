import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bayesad import Detector, Monitor, reports
from bayesad.diagnostics import compare_methods, select_model
from bayesad.models import analyse_extremes
from tests.support import contaminated

SCRIPT = "<script>alert(1)</script>"
MATHS = r"$\frac{$"


@pytest.fixture(scope="module")
def table():
    rows, _ = contaminated(np.random.default_rng(0), 300, 2, 0.05, spread=8)
    return pd.DataFrame(rows, columns=[SCRIPT, MATHS]).assign(name=[f"<img src=x{i}>" for i in range(300)])


@pytest.fixture(scope="module")
def found(table):
    return Detector().fit(table).assess()


RESULTS = {
    "assessment": lambda table, found: found,
    "batch": lambda table, found: Detector(clean=True).fit(table[~found.table["flag"]]).assess(table),
    "evaluation": lambda table, found: found.evaluate(table[SCRIPT].abs() > 2.5),
    "selection": lambda table, found: select_model(table[:60], [1]),
    "regressions": lambda table, found: select_model(table[:60], response=SCRIPT),
    "extremes": lambda table, found: analyse_extremes(table, SCRIPT),
    "monitor": lambda table, found: Monitor().fit(table[~found.table["flag"]]).run(table),
    "comparison": lambda table, found: compare_methods(table, ["auto", "pca"]),
    "images": lambda table, found: Detector("pca").fit(np.random.default_rng(0).random((60, 5, 5))).assess(),
}


@pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
@pytest.mark.parametrize("kind", RESULTS)
def test_a_page_is_self_contained_and_keeps_text_as_text(kind, table, found, tmp_path):
    result = RESULTS[kind](table, found)
    result.report(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "data:image/svg+xml" in page and "SHA-256" in page
    for html in page, getattr(result, "_repr_html_", str)():
        assert "<script" not in html.replace('<script>"use strict";', "", 1) and "<img src=x" not in html
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]{0,20})', page))


def test_the_report_opens_with_the_verdict_under_the_chosen_rule(found, tmp_path):
    found.report(tmp_path / "a.html", costs=(20, 1))
    page = (tmp_path / "a.html").read_text()
    assert f"<h1>{found.flag(costs=(20, 1)).sum()} of 300 rows are flagged</h1>" in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in page and "random_state=0" in page


def test_the_decision_contour_is_where_the_probability_is_a_half(table, found):
    ax = reports.plot_decision(found, ax=Figure().add_subplot())
    contour = next(artist for artist in ax.collections if list(getattr(artist, "levels", [])) == [0.5])
    line = contour.get_paths()[0].vertices
    columns = found.fitted.layout.judged.coordinates
    np.testing.assert_allclose(
        Detector().fit(table).anomaly_probability(pd.DataFrame(line, columns=columns)), 0.5, atol=0.05
    )


@pytest.mark.parametrize("width", [1280, 390])
def test_chromium_logs_no_error_requests_nothing_and_needs_no_sideways_scroll(width, found, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    found.report(page := tmp_path / "a.html")
    # The report runs no script but its own, so it is measured from a page around it.
    (frame := tmp_path / "frame.html").write_text(
        f'<iframe src="a.html" width="{width}" onload="const d = this.contentDocument; document.title = JSON.stringify('
        "[d.documentElement.scrollWidth, [...d.images].filter(image => !image.naturalWidth).length, "
        'this.contentWindow.performance.getEntriesByType(`resource`).length])"></iframe>'
    )
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    options = [
        "--headless",
        "--no-first-run",
        "--allow-file-access-from-files",
        "--enable-logging=stderr",
        "--dump-dom",
    ]
    options += [f"--disable-{name}" for name in quiet] + [f"--user-data-dir={tmp_path / 'profile'}"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    result = subprocess.run(
        [chromium, *options, frame.as_uri()], capture_output=True, text=True, timeout=60, check=True
    )
    scroll_width, broken_images, requests = json.loads(re.search("<title>(.*?)</title>", result.stdout)[1])
    assert scroll_width <= width and (broken_images, requests) == (0, 0)
    assert "CONSOLE" not in result.stderr and page.stat().st_size < 1e6
