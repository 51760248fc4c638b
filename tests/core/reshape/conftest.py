import pytest

from nfconstraint.reshape import refit


class RefitNeededError(Exception):
    """Carries the `Estimate` that would have been trained on."""


@pytest.fixture
def no_refit(monkeypatch):
    """Make any refit raise the exception class that this fixture gives."""

    def refuse(estimate, *_):
        raise RefitNeededError(estimate)

    monkeypatch.setattr(refit, "refit", refuse)
    return RefitNeededError
