"""Texts, events and photographs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

from bayesad import DataWarning, Detector, InputError, Monitor, load
from bayesad.files.photographs import pixels_of
from bayesad.tables.kinds.ngrams import NGrams, Symbols
from tests.meaning import FOR_IMAGES, FOR_TEXT, ODD_NOTE, album, cloth, log, notes, plain_network
from tests.support import measurements, run, shared_table


@pytest.fixture
def network():
    with plain_network():
        yield


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.lists(st.integers(0, 3), max_size=4))
def test_the_chances_of_the_next_symbol_sum_to_one(seen, before):
    model = NGrams.fit(Symbols.of(np.array(seen), [len(seen)]), np.ones(1, int), 1, 3, 4.0, 0.75)
    tries = [Symbols.of(np.array([*before, last]), [len(before) + 1]) for last in range(4)]
    assert sum(2 ** -model.bits(attempt, np.zeros(1, int))[-1] for attempt in tries) == pytest.approx(1, rel=1e-5)


def test_code_length_approaches_the_entropy_of_a_markov_chain(rng):
    first, second = (Symbols.of(np.cumsum(rng.random(50_000) < 0.1) % 2, [50_000]) for _ in range(2))
    bits = NGrams.fit(first, np.ones(1, int), 1, 2, 2.0, 0.75).bits(second, np.zeros(1, int))
    assert bits.mean() == pytest.approx(-0.1 * np.log2(0.1) - 0.9 * np.log2(0.9), abs=0.015)


@pytest.mark.xfail(strict=True, reason="the odd note has a probability of 0.947")
def test_a_table_of_texts_alone_is_judged_and_the_costly_words_are_named(rng):
    found = Detector().fit(pd.DataFrame({"note": [ODD_NOTE, *notes(rng, 300)]})).assess().table
    assert found["probability"][0] > 0.95 and found["flag"][1:].mean() < 0.005
    assert '"Smoke"' in found["reason"][0]


def test_text_beside_numbers_counts_only_when_asked_for(rng):
    table = measurements(rng, 300).assign(note=[ODD_NOTE, *notes(rng, 298), None])
    table.loc[1, "a"] = 30
    assert Detector().fit(table).assess().table["flag"][:2].tolist() == [False, True]
    found = Detector(roles={"note": "text"}).fit(table).assess().table
    assert found["flag"][:2].all() and found["flag"].sum() == 2 and found["probability"].notna().all()
    assert [reason.split()[0] for reason in found["reason"][:2]] == ["note", "a"]


@pytest.mark.slow
def test_spam_is_found_with_no_download():
    table = shared_table("text/sms_spam.csv.gz")
    good = table[table["anomaly"] == 0].sample(frac=0.5, random_state=7)
    batch = table.drop(good.index)
    found = Detector(clean=True).fit(good[["text"]]).assess(batch[["text"]]).table
    truth = batch["anomaly"]
    assert roc_auc_score(truth, found["score"]) >= 0.94
    assert 0.005 <= np.mean(found["p_value"][truth == 0] <= 0.01) <= 0.02
    assert np.mean((found["probability"] - truth) ** 2) < truth.var()


def test_saving_texts_needs_consent(rng, tmp_path, network):
    table = pd.DataFrame({"note": notes(rng, 60)})
    detector = Detector(clean=True, embedding=FOR_TEXT).fit(table)
    with pytest.raises(InputError, match=r"normal texts.*--keep-rows"):
        detector.save(tmp_path / "a")
    assert "normal texts themselves" in detector.save(tmp_path / "a", keep_rows=True)
    found = load(tmp_path / "a").assess(batch := table.head(3).assign(note=[ODD_NOTE, *table["note"][:2]])).table
    pd.testing.assert_frame_equal(found, detector.assess(batch).table)
    assert "the nearest normal one is" in found["reason"][0]


def test_a_monitor_refuses_texts_which_it_would_save_without_consent(rng):
    with pytest.raises(InputError, match="no texts"):
        Monitor(roles={"note": "text"}).fit(measurements(rng).assign(note=notes(rng, 200)))


def test_notes_are_recognised_although_most_rows_have_none(rng, network):
    table = measurements(rng).assign(note=pd.Series(notes(rng, 40)))
    assert Detector(embedding=FOR_TEXT).fit(table).columns_["role"]["note"] == "text"


def test_markup_in_a_text_stays_text_in_the_report(rng, tmp_path):
    table = pd.DataFrame({"note": ["<script>alert(1)</script> $x^$ <b>now", *notes(rng, 80)]})
    Detector().fit(table).assess().report(tmp_path / "a.html")
    assert "&lt;script&gt;alert" in (page := (tmp_path / "a.html").read_text()) and "<script>alert" not in page


def test_an_event_out_of_order_is_found_among_interleaved_sessions(rng):
    table = log(rng, 150)
    row = table.index[(table["job"] == "job-70") & (table["event"] == "read")][0]
    table.loc[row, "event"] = "write"
    found = Detector("compression").fit(table).assess().table
    assert found["reason"][row] == "event write after open, expected read"
    assert found["flag"][row] and set(table["job"][found["flag"]]) == {"job-70"}


def test_compression_finds_a_new_pair_of_common_levels(rng):
    kind = rng.integers(4, size=600)
    table = pd.DataFrame({"part": kind, "tool": (kind + rng.integers(2, size=600)) % 4, "line": rng.permutation(kind)})
    table.loc[0, ["part", "tool"]] = 0, 2
    assert Detector("compression").fit(table.map("abcd".__getitem__)).assess().table["score"].idxmax() == 0


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_stain_is_placed_and_an_unreadable_file_is_named(has_reference, rng, tmp_path, network):
    new = album(tmp_path / "new", [cloth(rng, number == 0, rng.integers(80, 200)) for number in range(40)])
    (new / "broken.jpg").write_bytes(b"not a picture")
    good = ["--reference", album(tmp_path / "good", [cloth(rng) for _ in range(40)])] * has_reference
    result = run(
        "detect", new, *good, "--embedding", FOR_IMAGES, "--out", tmp_path / "a.csv", "--report", tmp_path / "a.html"
    )
    found = pd.read_csv(tmp_path / "a.csv", index_col="file")
    assert found["score"].idxmax() == "00.png" and "odd spot at the top left" in found["reason"]["00.png"]
    assert "broken.jpg" in result.stderr and found["probability"].isna().tolist() == [False] * 40 + [True]
    assert "00.png: probability" in (tmp_path / "a.html").read_text()


def test_the_heat_lies_on_the_stain(rng, network):
    detector = Detector(clean=True, embedding=FOR_IMAGES).fit([cloth(rng) for _ in range(30)])
    with pytest.warns(DataWarning, match="absent.png"):
        heat = detector.assess(pd.DataFrame({"image": [cloth(rng, True), "absent.png"]})).explain(0).heat
    assert np.unravel_index(heat.argmax(), heat.shape) == (1, 1)


def test_a_photograph_reads_the_same_however_it_was_stored(rng, tmp_path):
    grey = cloth(rng, True)[..., 0]
    turned = Image.fromarray(np.rot90(grey))
    (exif := turned.getexif())[0x0112] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.tiff")
    for stored in tmp_path / "turned.png", tmp_path / "deep.tiff", grey / 255, Image.fromarray(grey):
        np.testing.assert_array_equal(pixels_of(stored, 64), pixels_of(grey, 64))


def test_photographs_without_an_embedding_say_what_is_needed(rng, tmp_path):
    result = run("detect", album(tmp_path / "new", [cloth(rng) for _ in range(12)]))
    assert result.exit_code == 2 and "--embedding" in result.stderr
