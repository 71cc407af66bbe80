"""The site builds from a clean copy without a warning, and its examples run."""

import shutil
import subprocess
import sys

from tests.support import ROOT, public_modules

PRINTED = {
    "boundaries": "flagged by all 6 methods",
    "clinical_flagging": "With ten labels, on the other rows: Found",
    "factory": "flow is frozen",
    "maintenance_notes": "note is unusual in its wording",
    "model_selection": "Chose ",
    "research_script": "calibration: pass",
    "return_levels": "period",
    "trial_monitoring": "too little spread",
}


def test_the_site_has_its_reference_equations_and_gallery(tmp_path):
    left_out = shutil.ignore_patterns(".*", "site", "gallery", "reference", "scripts", "__pycache__")
    shutil.copytree(ROOT, copy := tmp_path / "copy", ignore=left_out)
    command = [sys.executable, "-P", "-m", "sphinx", "-W", "-q", "docs", site := tmp_path / "site"]
    built = subprocess.run(command, cwd=copy, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    homes = {name: module.__name__ for module in reversed(public_modules()) for name in module.__all__}
    for name, home in homes.items():
        assert f'id="{home}.{name}"' in (site / f"reference/{home}.{name}.html").read_text("utf-8")
    for page in "calibration", "cells", "models", "streams", "charts", "rates", "intervals":
        assert "<math" in (text := (site / f"{page}.html").read_text("utf-8")) and "$$" not in text
    for name, words in PRINTED.items():
        assert words in (site / f"gallery/{name}.html").read_text("utf-8").partition("sphx-glr-script-out")[2]
        assert (site / f"_images/sphx_glr_{name}_001.png").exists()
