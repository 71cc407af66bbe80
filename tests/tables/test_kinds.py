"""A new kind of column is one class, and everything downstream takes it."""

import numpy as np
import pandas as pd

from bayesad import Detector
from bayesad.files.parsing.numbers import as_text
from bayesad.tables.kinds.base import ColumnKind, Readings
from bayesad.tables.kinds.registry import KINDS


class Sizes(ColumnKind):
    """Cells such as 30x20."""

    role = "size"
    parts = ("width", "height")

    def read(self, table, quietly):
        return Readings.of_values(
            np.hstack([as_text(column).str.extract("(.+)x(.+)").astype(float) for _, column in table.items()])
        )

    def words(self, explained):
        return explained.cell, "about {:.0f}x{:.0f}".format(*explained.centre)


def test_a_new_kind_is_judged_explained_and_reported(rng, monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, Sizes.role, Sizes)
    sizes = [f"{width:.2f}x{height:.2f}" for width, height in rng.normal([30, 20], 1, (300, 2))]
    table = pd.DataFrame({"sheet": ["30x60", *sizes[1:]], "crew": rng.choice(["a", "b"], 300)})
    found = (
        Detector(roles={"sheet": "size"})
        .fit(table.assign(mass=rng.normal(size=300), gloss=rng.normal(size=300)))
        .assess()
    )
    assert np.flatnonzero(found.table["flag"]).tolist() == [0]
    assert found.table["reason"][0] == "sheet 30x60, expected about 30x20"
    assert found.explain(0).index[0] == "sheet" and found.columns.loc["sheet", "role"] == "size"
    found.report(tmp_path / "page.html")
    assert "30x60" in (tmp_path / "page.html").read_text()
