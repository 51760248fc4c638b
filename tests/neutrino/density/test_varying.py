import numpy as np
from toy_events import log_density, toy_events

from nfconstraint.neutrino.density import vary
from nfconstraint.neutrino.density.sample import bounded_columns, checked_sample


def test_the_response_at_each_event_is_the_closed_forms(conditional):
    events = toy_events(2000, seed=5)
    learned = [conditional.log_prob(events, {"scale": x, "norm": 1}) for x in (0.05, -0.05)]
    true = log_density(events, 0.05) - log_density(events, -0.05)
    assert np.std(learned[0] - learned[1] - true) < 0.06 * np.std(true)


def test_reweight_may_change_the_throw_that_it_gets():
    def reweight(_, throw):
        throw -= 1
        return 1 + throw[0]

    varied = vary(toy_events(300, seed=1), reweight, [[1.0], [2.0], [3.0]], ["a"])
    np.testing.assert_array_equal(varied["a"], varied.weights)


def test_a_changed_table_forgets_its_reference_weights():
    throws = [[0.0, 5.0], [1.0, 7.0], [2.0, 9.0]]
    varied = vary(toy_events(300, seed=1), lambda _, throw: throw[1], throws, ["a", "b"])

    def sample(events, nuisances):
        parameters = bounded_columns(nuisances, ["p_mu"], "E_nu", None, None)
        return checked_sample(events, parameters, len(nuisances))

    swapped = sample(varied, ["b", "a"])
    assert (swapped.reference.tolist(), set(swapped.twin_weights)) == ([7.0, 1.0], {7.0})
    assert sample(varied, ["a"]).twin_weights is None
    assert sample(varied.with_weights(2 * varied.weights), ["a", "b"]).twin_weights is None
    assert sample(varied.with_columns(p_mu=varied["p_mu"] / 2), ["a", "b"]).twin_weights is None
