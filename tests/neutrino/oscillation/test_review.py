from types import SimpleNamespace

import pytest
from closed_form import TRUTH, LogNormal

from nfconstraint import InputError
from nfconstraint.neutrino.oscillation import (
    Component,
    Likelihood,
    pseudo_experiment,
    review_fit,
    two_flavour,
)
from nfconstraint.neutrino.simulation import concatenate

OSCILLATION, COUNT = two_flavour(), 4000


def signal(count=COUNT, **provenance):
    density = LogNormal()
    density.flow = SimpleNamespace(provenance=provenance)
    return Component(density, count, OSCILLATION)


def data(seed=1):
    return pseudo_experiment(LogNormal(), OSCILLATION, TRUTH, count=COUNT, seed=seed)[0]


def test_true_predictions_raise_no_doubt():
    ample = signal(effective_events=100 * COUNT, passed=True)
    assert not any(review_fit(Likelihood(data(seed), ample), TRUTH) for seed in range(5))


def test_a_wrong_count_is_doubted_and_then_refused():
    seen = data()
    per_event = COUNT / Likelihood(seen, signal()).expected(TRUTH)

    def review(pull, **options):
        count = (len(seen) + pull * len(seen) ** 0.5) * per_event
        return review_fit(Likelihood(seen, signal(count), **options), TRUTH)

    (doubt,) = review(4)
    assert f"{len(seen):,}.0 were observed" in doubt
    with pytest.raises(InputError, match="count expected without oscillation"):
        review(7)
    assert not review(7, shape_only=True)


def test_a_cut_on_the_data_alone_is_refused_and_a_background_is_allowed_for():
    with pytest.raises(InputError, match="'reco' do not follow the best fit"):
        review_fit(Likelihood(data().select("reco > 0.6"), signal(), shape_only=True), TRUTH)
    background = Component(signal().density, 1000, None)
    both = concatenate([data(), background.density.sample(1000, seed=7)])
    assert not review_fit(Likelihood(both, signal(), background), TRUTH)
    (doubt,) = review_fit(Likelihood(both, signal(), shape_only=True), TRUTH)
    assert "do not follow" in doubt


def test_a_small_simulation_and_a_failed_test_are_named():
    poor = signal(effective_events=COUNT, passed=False, notes=["It FAILED"])
    failed, small = review_fit(Likelihood(data(), poor), TRUTH)
    assert failed.endswith("It FAILED")
    assert "by up to 41%" in small
