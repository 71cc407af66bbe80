"""The package behaves in the surroundings that users give it: upgrades, other libraries' threads, and terminals."""

import os
import subprocess
import sys

from bayesad import Detector
from bayesad.cli.compile_ahead import later_kernels
from tests.support import ROOT, measurements, run, simulated_visits


def python(*arguments, folder=ROOT, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode(errors="replace").strip()


def test_cached_code_follows_a_change_in_a_callee_or_a_constant(tmp_path):
    start = "from bayesad.compiling import compiled\n"
    (tmp_path / "caller.py").write_text(
        f"{start}from callee import OFFSET, inner\n@compiled\ndef outer():\n    return inner() + OFFSET\n"
    )
    script = "from caller import outer; print(outer(), len(outer.stats.cache_hits))"
    answers = []
    for value, offset in (1, 0), (1, 0), (2, 0), (2, 10):
        (tmp_path / "callee.py").write_text(f"{start}OFFSET = {offset}\n@compiled\ndef inner():\n    return {value}\n")
        answers.append(python("-c", script, folder=tmp_path))
    assert answers == ["1 0", "1 1", "2 0", "12 0"]


THREADS = """
from threadpoolctl import threadpool_info
from bayesad.workers import serial_blas
counts = lambda: {own["num_threads"] for own in threadpool_info()}
with serial_blas():
    import scipy.linalg, sklearn.neighbors
    first = counts()
with serial_blas():
    print(first, counts(), end=" ")
print(counts())
"""


def test_the_thread_limit_holds_for_libraries_that_are_loaded_later_and_is_lifted():
    limited, _, lifted = python("-c", THREADS, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2").rpartition("} {")
    assert limited == "{1} {1" and "2" in lifted


def test_help_is_printed_on_a_terminal_that_lacks_its_characters():
    assert "evaluate" in python("-m", "bayesad", "--help", PYTHONIOENCODING="cp932")


def test_a_cell_cannot_turn_a_terminals_line_round(rng):
    table = measurements(rng).assign(id=[f"p\u202e{row}" for row in range(200)])
    printed = run("detect", "-", stdin=table.to_csv(index=False)).stdout
    assert "p " in printed and "\u202e" not in printed


def test_a_cache_that_names_a_class_from_before_an_upgrade_is_discarded(tmp_path):
    source = "from typing import NamedTuple\nfrom bayesad.compiling import compiled\n"
    source += "class {0}(NamedTuple):\n    x: int\n@compiled\ndef first(pair):\n    return pair.x\n"
    for name in "Before", "Afterwards":
        (tmp_path / "kernel.py").write_text(source.format(name))
        assert python("-c", f"from kernel import *; print(first({name}(7)))", folder=tmp_path) == "7"


def test_the_code_that_is_compiled_ahead_is_what_a_fit_calls(rng):
    table = simulated_visits(rng, 40)
    table.loc[0, "a"] *= 10
    table.loc[1, "b"] = None
    assert Detector(entity="patient").fit(table).assess().table["reason"].iloc[0]
    uncalled = {kernel.__name__ for kernel, signature in later_kernels() if signature not in kernel.signatures}
    # Only compiled code calls this one, so it is not loaded if its caller comes from the cache.
    assert uncalled <= {"by_pattern"}
