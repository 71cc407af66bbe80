import json
import re
import zipfile

import numpy as np
import pytest

from bayesad import load, storage
from tests.saved.write_files import FOLDER, answers

FILES = sorted(FOLDER.glob("*.bayesad"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_file_gives_the_answers_that_it_gave_when_written(path):
    np.testing.assert_allclose(answers(load(path)), json.loads(path.with_suffix(".json").read_text()), rtol=1e-5)


def test_files_of_the_current_format_hold_every_stored_class():
    current = [path for path in FILES if path.name.startswith(f"format-{storage.FORMAT}-")]
    load(current[0])
    text = b"".join(zipfile.ZipFile(path).read("description.npy") for path in current).decode(errors="ignore")
    assert set(re.findall(r'"class": "(\w+)"', text)) == set(storage._CLASSES)
