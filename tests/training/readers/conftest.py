import pytest

from nfconstraint.training import chain


@pytest.fixture(autouse=True)
def small_pieces_in_an_empty_folder(tmp_path, monkeypatch):
    """Every file is read in several pieces."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chain, "NUMBERS_IN_A_PIECE", 100)
