import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bayesad import Detector, InputError, load
from tests.support import correlated


def patients(rng, n=200):
    table = correlated(rng, n, 2).assign(
        c=rng.lognormal(size=n), age=rng.uniform(20, 80, n), sex=rng.choice(["f", "m"], n)
    )
    table["ward"] = ["the only patient on ward 9", *rng.choice(["east", "west"], n - 1)]
    return table.assign(name=[f"secret-{i}" for i in range(n)]).set_axis([f"hidden-{i}" for i in range(n)])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    table = patients(np.random.default_rng(0))
    path = tmp_path_factory.mktemp("saved") / "a.bayesad"
    Detector(context=["age", "sex"]).fit(table).save(path)
    return table, path


@pytest.mark.parametrize("settings", [{}, {"clean": True, "context": ["age", "sex"]}, {"model": "gaussian"}])
def test_answers_after_loading_are_identical(settings, tmp_path, rng):
    detector = Detector(**settings).fit(patients(rng))
    new = patients(rng).assign(a=lambda table: 2 * table["a"])
    detector.save(tmp_path / "a.bayesad")
    loaded = load(tmp_path / "a.bayesad")
    assert_frame_equal(loaded.assess(new).table, detector.assess(new).table, check_exact=True)
    np.testing.assert_array_equal(loaded.decision_function(new), detector.decision_function(new))


def test_the_file_holds_no_row_or_identifier(saved):
    table, path = saved
    with zipfile.ZipFile(path) as archive:
        content = b"".join(archive.read(name) for name in archive.namelist())
    assert b"fingerprints" in content
    assert not any(word in content for word in (b"east", b"secret", b"hidden-", b"only patient"))
    assert not any(value.tobytes() in content for value in table[["a", "b", "c", "age"]].to_numpy().ravel())


def rewritten(path, target, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    text = json.dumps(json.loads(arrays["description"].item()))
    with target.open("wb") as file:
        np.savez(file, **arrays | {"description": np.array(change(text).encode())})
    return target


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        load(rewritten(saved[1], tmp_path / "b", lambda text: text.replace('"format": 3', '"format": 99')))


def test_a_file_cannot_name_a_class_of_its_choice(saved, tmp_path):
    with pytest.raises(InputError, match="damaged"):
        load(
            rewritten(
                saved[1],
                tmp_path / "b",
                lambda text: text.replace('"layout", "entries"', '"subprocess.Popen", "entries"'),
            )
        )


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-300], lambda raw: raw[:9000] + b"x" + raw[9001:], lambda _: b"a,b\n"]
)
def test_a_damaged_file_is_refused(damage, saved, tmp_path):
    (tmp_path / "b").write_bytes(damage(saved[1].read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "b")


def test_a_loaded_model_asks_for_rows(saved):
    with pytest.raises(InputError, match=r"assess\(table\)"):
        load(saved[1]).assess()
    assert isinstance(load(saved[1]).columns_, pd.DataFrame)
