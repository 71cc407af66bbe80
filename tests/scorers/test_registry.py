from dataclasses import dataclass

import numpy as np
import pytest

from bayesad import Detector, InputError, load
from bayesad.scorers import method_names, register_method, registry
from tests.support import correlated, false_alarms, run


@pytest.fixture(autouse=True)
def restore_registry():
    before = dict(registry.METHODS)
    yield
    registry.METHODS.clear()
    registry.METHODS.update(before)


@dataclass(frozen=True)
class Manhattan:
    centre: np.ndarray

    @classmethod
    def fit(cls, points, clean, rng):
        return cls(np.median(points, axis=0))

    def score(self, points):
        return np.abs(points - self.centre).sum(axis=1)


def test_a_method_from_outside_is_named_calibrated_and_saved(rng, tmp_path):
    register_method("manhattan", keeps_rows=False)(Manhattan)
    detector = Detector("Manhattan", clean=True).fit(correlated(rng, 2000, 3))
    new = correlated(rng, 5000, 3)
    assert "manhattan" in method_names() and 0.005 < false_alarms(detector, new).mean() < 0.02
    detector.save(tmp_path / "a")
    np.testing.assert_array_equal(load(tmp_path / "a").score_samples(new), detector.score_samples(new))
    del registry.METHODS["manhattan"]
    with pytest.raises(InputError, match="needs the method 'manhattan'"):
        load(tmp_path / "a")


def test_an_installed_package_offers_its_method_to_the_command(rng, tmp_path, monkeypatch):
    source = f"from bayesad.scorers import register_method\nfrom {__name__} import Manhattan\n"
    (tmp_path / "taxicab.py").write_text(source + "register_method('taxicab', keeps_rows=True)(Manhattan)")
    (about := tmp_path / "taxicab-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: taxicab\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[bayesad.methods]\ntaxicab = taxicab\n")
    monkeypatch.syspath_prepend(tmp_path)
    correlated(rng, 50, 2).to_csv(tmp_path / "in.csv", index=False)
    result = run("fit", tmp_path / "in.csv", "--model", "taxicab", "--out", tmp_path / "a")
    assert "The method taxicab keeps training rows" in result.stderr


@pytest.mark.parametrize(
    ("name", "scorer", "cause"), [("knn", Manhattan, "already"), ("a+b", Manhattan, "lower-case"), ("own", int, "fit")]
)
def test_a_bad_registration_gets_its_cause(name, scorer, cause):
    with pytest.raises(InputError, match=cause):
        register_method(name, keeps_rows=False)(scorer)


def test_scores_that_are_not_numbers_are_refused(rng):
    @register_method("broken", keeps_rows=False)
    class Broken(Manhattan):
        def score(self, points):
            return np.full(len(points), np.nan)

    with pytest.raises(InputError, match="one finite score"):
        Detector("broken").fit(rng.normal(size=(30, 2)))
