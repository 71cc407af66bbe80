import json
import re
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from bayesad import load, records
from bayesad.stats.normal_scores import NormalScores
from bayesad.store.archive import FORMAT
from bayesad.tables.scaling import Scaling
from tests.store.write_files import FOLDER, answers, consent_for, plant, table, wider

FILES = sorted(FOLDER.glob("*.bayesad"))
CURRENT = [path for path in FILES if path.name.startswith(f"format-{FORMAT}-")]
# Numbers that are not settings: they define the outputs, are mathematics, or only size the work.
NOT_SETTINGS = r"LEVEL|RANGE_Z|NOTABLE_\w+|LOG_2PI|NEARLY_ZERO|FORMAT|MAX_BYTES|CHUNK_ROWS|BLOCK|PATTERNS|NEGLIGIBLE"
# Likewise: when a cell counts as wrong or a sensor is named, the score of a broken rule, and places in lists.
NOT_SETTINGS += r"|MATERIAL|NAMED|FAR|BREACH|WILD|PLAUSIBLE|N_PARAMETERS|SHIFT|IS_LONE|STILL|_SIZE"
# A control chart's three-sigma limits, CUSUM and EWMA are the textbook's, and its quadrature only sizes the work.
NOT_SETTINGS += r"|DAY|CONVENTION|SIGMAS|FALSE_ALARMS|CUSUM_\w+|EWMA_WEIGHT|NELSON_POWER|N_SUPPORT|MAX_SIZES|MIN_WEIGHT"


def leaves(binding, owner=None, place=None):
    """The class that holds each entry of a record, and the entry's name."""
    owner = owner or binding.record_class
    place = place or records._Place(binding.entry_names)
    for field in records._fields_of(owner):
        child = place.child(field.name)
        if field.part_class:
            yield from leaves(binding, field.part_class, child.child("*") if field.is_tuple else child)
        else:
            yield owner, child.entry


def recorded(path):
    return pd.DataFrame(json.loads(path.with_suffix(".json").read_text()))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_file_gives_the_answers_that_it_gave_when_written(path):
    found = pd.DataFrame(answers(load(path), path.stem))
    before = recorded(path)
    if path not in CURRENT and "anomaly_probability" in before:
        # An old model takes a batch and its labels by today's update, and draws its intervals as today's do.
        redrawn = ["batch_probability", "labelled_probability", "lower", "upper"]
        assert found[redrawn].stack().between(0, 1).all()
        found, before = (table.drop(columns=redrawn, errors="ignore") for table in (found, before))
    if path not in CURRENT and "reason" in before and "alarm" not in before:
        # The likely slip that ends a reason is today's guess.
        for answered in found, before:
            answered["reason"] = answered["reason"].str.replace(r"; [^;]* may be [^;]*", "", regex=True)
    if path not in CURRENT and "alarm" in before:
        # An old monitor is judged by today's engine, so only its count and its plainest alarms must be the same.
        is_out = found["alarm"] | found["change"]
        assert is_out[before["p_value"] < 1e-12].all() and found["probability"].between(0, 1).all()
        found = found[["rows_seen"]]
        before = before[["rows_seen"]]
    pd.testing.assert_frame_equal(found[before.columns], before, rtol=1e-5)


def test_an_old_monitor_keeps_its_model_and_the_stated_rate():
    monitor = load(FOLDER / "format-1-monitor.bayesad")
    stream = table(3200)[200:]
    assert monitor.period_ == pytest.approx(4 * np.pi, rel=0.01)
    stream.loc[2000, "flow"] += 12
    answers = monitor.run(stream, resume=True).table
    assert answers["alarm"].mean() < 0.03 and answers.loc[2000, "reason"].startswith("flow")


def test_an_old_monitors_change_stays_in_force_until_the_process_returns():
    monitor = load(FOLDER / "format-2-monitor-plant.bayesad")
    stream = plant(wider(1200)).assign(flow=lambda rows: rows["flow"] + 30 * (rows.index < 1000))[900:]
    watched = monitor.run(stream, resume=True)
    assert watched.table["change"][:100].all() and not watched.table["change"][250:].any()
    assert watched.table["alarm"][10:100].mean() < 0.1
    (line,) = watched._event_lines(monitor.state_).query("kind == 'change'").itertuples()
    assert (line.status, line.start, line.sensors) == ("closed", "2024-03-21 20:00:00", "flow")


@pytest.mark.parametrize(
    "path", [path for path in FILES if "monitor" in path.name or "wider" in path.name], ids=lambda path: path.stem
)
def test_an_old_file_can_be_saved_again(path, tmp_path):
    (model := load(path)).save(tmp_path / "again", **consent_for(model))
    first, second = (pd.DataFrame(answers(load(file), path.stem)) for file in (path, tmp_path / "again"))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.slow
def test_no_constant_or_default_of_the_code_moves_a_loaded_models_answers(monkeypatch):
    for path in CURRENT:  # Compiled code takes in its constants once, so it must run before they change.
        answers(load(path), path.stem)
    changed = 0
    for module in [module for name, module in sys.modules.items() if name.startswith("bayesad.")]:
        for name, value in list(vars(module).items()):
            is_check_number = (
                module.__name__.startswith("bayesad.streams") and value in range(8) if type(value) is int else False
            )
            if (
                name.isupper()
                and type(value) in (int, float)
                and not re.fullmatch(NOT_SETTINGS, name)
                and not is_check_number
            ):
                monkeypatch.setattr(module, name, 2 * value + 1)
                changed += 1
    for saved_class in {owner for binding in records._BY_KIND.values() for owner, _ in leaves(binding)}:
        maker = saved_class.__new__ if issubclass(saved_class, tuple) else saved_class.__init__
        monkeypatch.setattr(
            maker,
            "__defaults__",
            tuple(
                2 * default + 1 if type(default) in (int, float) else default for default in maker.__defaults__ or ()
            ),
        )
    assert changed > 100
    for path in CURRENT:
        # The labels of a batch are a new fit, by the code that runs.
        found = pd.DataFrame(answers(load(path), path.stem))
        before = recorded(path).drop(columns="labelled_probability", errors="ignore")
        pd.testing.assert_frame_equal(found[before.columns], before, rtol=1e-5)


def test_the_code_binds_every_entry_of_the_schema_and_no_other():
    load(CURRENT[0])
    bound = {kind: {entry for _, entry in leaves(binding)} for kind, binding in records._BY_KIND.items()}
    assert bound == {kind: set(entries) for kind, entries in records.schema().items()}


def test_files_of_the_current_format_hold_every_kind_of_record_and_every_part():
    held = {}

    def collect(item):
        if "record" in item:
            held.setdefault(item["record"], set()).update(re.sub(r"\.\d+\.", ".*.", name) for name in item["entries"])
        return item

    for path in CURRENT:
        json.loads(np.load(path)["description"].item(), object_hook=collect)
    assert set(held) == set(records.schema()) - {"scorer/registered"}
    for kind, names in held.items():
        binding = records._BY_KIND[kind]
        assert {owner for owner, entry in leaves(binding) if entry in names} == {owner for owner, _ in leaves(binding)}


def test_a_field_can_move_between_classes_without_a_change_of_the_file():
    class Spread(NamedTuple):
        values: np.ndarray

    class Regrouped(NamedTuple):
        quantiles: np.ndarray
        spread: Spread

    saved = records.to_records(NormalScores(np.zeros((1, 2)), np.ones((1, 2))))
    moved = records.from_entries(Regrouped, saved.entries, {"quantiles": "knots", "spread.values": "scores"})
    assert (moved.quantiles == 0).all() and (moved.spread.values == 1).all()


def test_a_missing_entry_is_not_filled_by_a_default_of_the_code():
    saved = records.to_records(Scaling.linear(np.zeros(2), 1.0))
    del saved.entries["max_scaled"]
    with pytest.raises(KeyError, match="max_scaled"):
        records.from_records(saved)
