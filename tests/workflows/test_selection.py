import html
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesad import Detector
from bayesad.diagnostics import prior_sensitivity, select_model
from bayesad.display.tabular import as_latex
from bayesad.models import ContaminationMixture, Gaussian
from bayesad.workflows.criteria_table import cells_of, marks_of, notes_beside
from tests.support import contaminated, run, shared_table


@pytest.fixture(scope="module")
def acidity():
    return select_model(shared_table("mixtures/acidity.csv"), [1, 2, 3])


@pytest.mark.slow
def test_acidity_has_two_components_and_the_published_likelihood(acidity):
    table = acidity.table
    assert table["K"][table["chosen"]].tolist() == [2] and acidity.sentence.startswith(
        f"Chose {acidity.chosen.name}: it"
    )
    assert table.loc["Gaussian, K=2", "bic"] == pytest.approx(2 * 184.645 + 5 * np.log(155), abs=2)


@pytest.mark.slow
def test_the_tables_hold_the_same_figures(acidity):
    waic = f"{acidity.table.loc['Gaussian, K=1', 'waic']:.1f}"
    assert f"| Gaussian, K=1 | 2 | {waic} |" in acidity.to_markdown()
    assert f"Gaussian, K=1 & 2 & {waic} &" in acidity.to_latex() and acidity.to_latex().isascii()


def test_the_row_that_puts_waic_in_doubt_is_named(rng):
    values = np.r_[rng.normal(size=20), 9][:, None]
    selection = select_model(values, [1])
    gaussian = selection.table.loc["Gaussian, K=1"]
    assert gaussian["waic_unreliable"] == [20] and gaussian["loo"] > gaussian["waic"] - 1
    assert not gaussian["chosen"]


@pytest.mark.slow
def test_correlation_and_skew_are_chosen_where_they_exist(rng):
    rows = np.exp(rng.multivariate_normal([0, 0], [[0.5, 0.4], [0.4, 0.5]], 200))
    assert select_model(rows, [1], unskew=True).chosen.name == "Gaussian, log scale, K=1"


@pytest.mark.parametrize("model", [Detector(), ContaminationMixture(Gaussian())])
@pytest.mark.slow
def test_clear_anomalies_hardly_move_with_the_prior(model, rng):
    table = prior_sensitivity(model, contaminated(rng, 600, 4, 0.05, spread=8)[0])
    assert table["flags_changed"].max() <= 2 and 0 < np.ptp(table["p"].filter(like="prior_rate")) < 0.01


def test_a_small_batch_moves_with_the_prior(rng):
    shares = prior_sensitivity(Detector(clean=True), rng.normal(size=(200, 2)), rng.normal(size=(5, 2)))["p"]
    assert shares["prior_rate 0.2"] > 5 * shares["prior_rate 0.0125"]


@pytest.mark.slow
def test_marked_models_decide_nothing_and_every_mark_has_its_note(acidity):
    table = acidity.table
    latex = acidity.to_latex()
    ranked = table.dropna(subset="rank")
    assert ranked["converged"].all() and ranked["chosen"].sum() == 1 and ranked["d_waic"].min() == 0
    assert ranked["waic"].idxmin() in acidity.sentence
    body, _, notes = latex.partition(r"\bottomrule")
    marks = set(re.findall(r"\\d?dagger|\\S\b", body))
    assert all(mark in notes for mark in marks) and bool(marks) == table["rank"].isna().any()
    cells = cells_of(table.assign(eligible=table["K"] < 3, converged=table["K"] > 1), None)
    marked = as_latex(cells, marks_of(cells))
    assert marked.count(r"\footnotesize $\d") == 2 and marked.isascii()
    eligible = cells[~cells["Model"].str.contains("†")]
    assert [note[0] for note in notes_beside(["A remark.", *marks_of(cells)], eligible)][:2] == ["A", "‡"]


@pytest.mark.slow
def test_counts_are_noticed_and_a_response_takes_covariates(rng):
    assert select_model(rng.poisson(2, 200), [1]).chosen.name == "Poisson"
    selection = select_model(shared_table("regression/quine.csv"), response="Days")
    assert selection.chosen.name == "negative binomial" and selection.table.loc["Poisson", "d_waic"] > 1000


@pytest.mark.slow
def test_the_command_in_the_report_repeats_it(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x 1": rng.normal(size=40), "y": rng.standard_t(3, 40), "other": range(40)})
    table.to_csv("my data.csv", sep=";", index=False)
    first = run("select", "my data.csv", "--response", "y", "--ignore", "other", "--seed", 7, "--report", "r.html")
    command = html.unescape(re.search(r"<code>(bayesad .*)</code>", Path("r.html").read_text())[1])
    assert first.stdout.startswith(run(*shlex.split(command)[1:]).stdout)
    drawn = select_model(table, response="y", random_state=None)
    assert eval(drawn.command, {"select_model": select_model, "X": table}).table.equals(drawn.table)
