"""With real networks: uv run --extra semantic pytest tests/pretrained"""

import json
import re
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bayesad import Detector, InputError, load
from bayesad.tables.kinds import embedding
from bayesad.tables.kinds.embedding import Embedding
from tests.meaning import FOR_IMAGES, FOR_TEXT, notes
from tests.support import ROOT, shared_path, shared_table


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def test_meaning_is_nearer_than_wording_and_the_second_call_needs_no_network(monkeypatch):
    model = Embedding.named(FOR_TEXT)
    texts = ["The pump leaks oil", "Lubricant is dripping out", "The queen drinks tea"]
    vectors = model.of_texts(texts)
    assert vectors[0] @ vectors[1] > 2 * vectors[0] @ vectors[2]
    assert re.fullmatch("[0-9a-f]{40}", model.revision)
    monkeypatch.delattr(embedding, "_network")
    np.testing.assert_array_equal(model.of_texts(texts[::-1]), vectors[::-1])


def test_a_saved_detector_needs_the_same_weights(rng, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    for kind in AutoModel, AutoTokenizer:
        kind.from_pretrained(FOR_TEXT).save_pretrained("model")
    table = pd.DataFrame({"note": notes(rng, 40)})
    Detector(clean=True, embedding="model").fit(table).save("a", keep_rows=True)
    assert load("a").assess(table).table["probability"].notna().all()
    (config := tmp_path / "model/config.json").write_text(config.read_text().replace("gelu", "relu"))
    embedding._network.cache_clear()
    with pytest.raises(InputError, match="has changed"):
        load("a").assess(table + " Done.")


def test_a_models_own_code_is_not_run(rng, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(InputError, match="needs no code of its own"):
        Detector(embedding=folder).fit(pd.DataFrame({"note": notes(rng, 40)}))
    assert not (tmp_path / "ran").exists()


def test_another_topic_is_found():
    table = shared_table("text/ag_news.csv.gz").sample(2400, random_state=0)
    good = table[:1400].query("anomaly == 0")
    batch = table[1400:]
    found = Detector(clean=True, embedding=FOR_TEXT).fit(good[["text"]]).assess(batch[["text"]])
    assert roc_auc_score(batch["anomaly"], found.table["score"]) > 0.85


def test_another_object_is_found():
    with np.load(shared_path("images/cifar10_2000.npz")) as archive:
        ships, others = (archive["images"][(archive["labels"] == 8) == own] for own in (True, False))
    found = Detector(clean=True, embedding=FOR_IMAGES).fit(ships[:60]).assess(np.r_[ships[60:90], others[::60]])
    assert roc_auc_score(np.arange(60) >= 30, found.table["score"]) > 0.93


def test_the_example_of_photographs_runs(capsys):
    runpy.run_path(str(ROOT / "examples/photographs.py"))
    assert "has an odd spot" in capsys.readouterr().out


def test_a_failed_download_says_what_to_do(monkeypatch):
    def cut_off(*_, **__):
        raise RuntimeError("The connection was lost")

    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", cut_off)
    with pytest.raises(InputError, match=r"connection was lost.*check the network.*hf download"):
        Embedding.named(FOR_TEXT)
