"""A damaged run folder is refused, or gives only what was written."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from mutation import mutated

from nfconstraint import InputError
from nfconstraint.training.records.run_folder import JOURNAL, MANIFEST, SURVEY, open_folder

VERSION_1 = Path(__file__).parent / "files" / "run_version_1"


def contents(path):
    with open_folder(path) as folder:
        folder.manifest.likelihood()
        rows = {row.tobytes() for part in folder.rows() for row in folder.manifest.uses(part)}
        return rows, folder.load(SURVEY)


def damage(path, name, rng, times):
    shutil.copytree(VERSION_1, path)
    journal = (path / JOURNAL).read_bytes()[: 20 * 41]
    (path / JOURNAL).write_bytes(journal)
    with open_folder(path) as folder:
        folder.save(SURVEY, folder.load(SURVEY))  # now with its checksum
    (rows, survey), whole, noticed = contents(path), (path / name).read_bytes(), 0
    for _ in range(times):
        (path / JOURNAL).write_bytes(journal)
        (path / name).write_bytes(mutated(whole, rng))
        try:
            found_rows, found_survey = contents(path)
        except InputError:
            noticed += 1
            continue
        assert found_rows <= rows
        if found_survey is not None:
            np.testing.assert_equal({key: found_survey[key] for key in survey}, survey)
        noticed += found_rows < rows or found_survey is None
    return noticed


@pytest.mark.parametrize("name", [MANIFEST, JOURNAL, SURVEY])
def test_damage_is_noticed_or_harmless(tmp_path, name):
    assert damage(tmp_path / "run", name, random.Random(1), times=60) > 20
