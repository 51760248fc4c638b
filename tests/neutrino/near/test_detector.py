import numpy as np
import pytest
from scipy import stats

from nfconstraint.errors import InputError
from nfconstraint.neutrino.near import SAMPLES, Binning, Detector
from nfconstraint.neutrino.near.binning import equal_cuts
from nfconstraint.neutrino.simulation import Events

MUON = {"pdg_nu": 14, "pdg_lepton": 13, "p_mu": 0.5, "cos_theta_mu": 0.8}
NO_PIONS = {"p_pion_1": 0, "cos_pion_1": 0, "p_pion_2": 0, "cos_pion_2": 0}
NO_FLAGS = {"flagCC0pi": 0, "flagCC1pip": 0, "flagCC1pim": 0}
ANTI = {"pdg_nu": -14, "pdg_lepton": -13}
PION, SECOND = {"p_pion_1": 0.3, "cos_pion_1": 0.6}, {"p_pion_2": 0.21, "cos_pion_2": 0.9}


def repeated(columns, count=1):
    return Events({name: np.full(count, value) for name, value in columns.items()})


@pytest.mark.parametrize(
    ("columns", "sample"),
    [
        (NO_PIONS, "FHC CC 0π"),
        (NO_PIONS | PION, "FHC CC 1π"),
        (NO_PIONS | PION | {"p_pion_1": 0.19}, "FHC CC 0π"),
        (PION | SECOND | {"cos_pion_1": 0.49}, "FHC CC 1π"),
        (PION | SECOND | ANTI, "RHC CC other"),
        (NO_PIONS | {"cos_theta_mu": 0.49}, None),
        (NO_PIONS | {"p_mu": 0.009}, None),
        (NO_PIONS | {"pdg_lepton": 14}, None),
        (NO_PIONS | {"pdg_nu": 12, "pdg_lepton": 11}, None),
        (NO_FLAGS | {"flagCC0pi": 1} | ANTI, "RHC CC 0π"),
        (NO_FLAGS | {"flagCC1pim": 1} | ANTI, "RHC CC 1π"),
        (NO_FLAGS, "FHC CC other"),
    ],
)
def test_the_sample_of_an_event(columns, sample):
    seen = Detector().observe(repeated(MUON | columns), seed=1)
    assert [SAMPLES[int(i)] for i in seen["sample"]] == [sample] * bool(sample)


def test_without_pions_or_flags_there_are_no_samples():
    with pytest.raises(InputError, match=r"p_pion_1.*flagCC0pi"):
        Detector().observe(repeated(MUON))


def test_smearing_is_gaussian_with_the_given_resolutions():
    detector = Detector(
        momentum_resolution=lambda p, _: 0.1 * p, cos_resolution=lambda p, _: p / 50
    )
    seen = detector.observe(repeated(MUON | NO_PIONS, 20_000), seed=1)
    assert stats.kstest(seen["p_reco"], stats.norm(0.5, 0.05).cdf).pvalue > 1e-3
    assert stats.kstest(seen["cos_reco"], stats.norm(0.8, 0.01).cdf).pvalue > 1e-3


@pytest.mark.parametrize("cos", [1.0, 1 + 1e-7, -0.99999])
def test_smeared_muons_stay_physical(cos):
    edge = repeated(MUON | NO_PIONS | {"p_mu": 25.0, "cos_theta_mu": cos}, 20_000)
    seen = Detector(cos_threshold=-1).observe(edge, seed=1)
    assert seen["p_reco"].min() >= 0
    assert abs(seen["cos_reco"]).max() <= 1


@pytest.mark.parametrize("bins", [1, 60, 10**6])
def test_bins_are_evenly_filled_and_keep_the_samples_apart(near, bins):
    events = near.simulation
    binning = Binning.for_events(events, bins)
    counts, index = binning.count(events), binning.index(events)
    assert counts.sum() == len(events)
    assert len(np.unique(np.c_[index, events["sample"]], axis=0)) == len(binning)
    if bins > 1:
        assert np.median(counts) == pytest.approx(max(len(events) / bins, 50), rel=0.15)


def test_tied_values_leave_no_bin_empty():
    values = np.random.default_rng(1).poisson(1.0, 500).astype(float)
    cuts = equal_cuts(values, 50)
    assert np.bincount(np.searchsorted(cuts, values, "right"), minlength=len(cuts) + 1).min() > 0
