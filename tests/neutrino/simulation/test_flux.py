import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose

from nfconstraint import InputError
from nfconstraint.neutrino.simulation import Flux, read_t2k_flux, t2k_files, t2k_like_release
from nfconstraint.training.readers import read_covariance

FLUX = Flux([0, 1, 3, 4], [2, 0.5, 0])
HEAD = "Flux [/cm^2/50MeV/1E21POT]\nBin# Energy [GeV] numu anti-numu nue anti-nue\n------\n"
ROWS = "1 0.00 - 0.10 1.0e+01 8.0e+01 1 2\n2 0.10 - 0.50 3.0e+01 5.0e+02 3 4\n"


def test_a_flux_is_a_density_over_uneven_bins():
    assert_allclose(FLUX([-1, 0.5, 1, 3.5, 9]), [0, 2, 0.5, 0, 0])
    assert_allclose(FLUX.integrals([0.5, 2, 99]), [1.5, 0.5])
    assert_allclose(FLUX.quantile(np.array([1 / 3, 5 / 6])), [0.5, 2])
    assert FLUX.between(0.5, 2).total == 1.5


@pytest.mark.parametrize(
    ("edges", "density", "message"),
    [
        ([0, 1], [1, 1], "one more edge"),
        ([0, 2, 1], [1, 1], "must rise"),
        ([0, 1, 2], [2, -1], "nowhere negative"),
        ([0, 1000], [1], "not MeV"),
    ],
)
def test_a_bad_flux_is_refused(edges, density, message):
    with pytest.raises(InputError, match=message):
        Flux(edges, density)


def test_an_energy_finds_its_parameter():
    release = t2k_like_release()
    first, cuts = release.bins("sk", "anumode")
    places = first + np.searchsorted(cuts, [0.1, 0.4, 0.65, 99], "right")
    assert [release.names[i] for i in places] == [f"sk_anumode_numub_{i}" for i in (0, 1, 3, 10)]
    assert release.parameters("nd280") == release.prior().names[:50]
    with pytest.raises(InputError, match="'fhc' is not one of 'numode'"):
        release.flux("sk", "fhc")


def test_the_releases_tables_are_per_50_mev_and_name_their_beam_by_its_flavour(tmp_path):
    (path := tmp_path / "flux_SK.txt").write_text(HEAD + ROWS)
    fluxes = t2k_files._text(path)
    assert fluxes["sk_anumode_numub"].total == pytest.approx(80 * 2 + 500 * 8)
    with pytest.raises(InputError, match="one T2K flux covariance"):
        read_t2k_flux(path)
    for text, message in [(ROWS[:-4], "line 5"), (ROWS.partition("\n")[2], "not a whole")]:
        path.write_text(HEAD + text)
        with pytest.raises(InputError, match=message):
            read_t2k_flux(path)


def test_the_real_release_reads_alike_from_root_and_text(shared):
    folder = shared / "data/t2k_flux"
    covariance = folder / "t2kflux_2020_covariance.root"
    release, text = read_t2k_flux(folder), read_t2k_flux([covariance, *folder.glob("*.txt")])
    prior, stand_in = read_covariance(covariance), t2k_like_release()
    assert release.names == prior.names == stand_in.names
    assert_allclose(release.covariance, prior.covariance)
    with uproot.open(folder / "t2kflux_2020_minus250kA_nominal.root") as file:
        assert_allclose(release.flux("sk", "anumode").density, 20 * file["enu_sk_numub"].values())
    for key in [("sk", "numode"), ("nd280", "anumode")]:
        real, edges = release.flux(*key), [0, 0.4, 0.55, 0.7, 1, 30]
        assert_allclose(text.flux(*key).density, real.density, rtol=0.006)
        assert_allclose(stand_in.flux(*key).integrals(edges), real.integrals(edges), rtol=0.4)
        assert_allclose(stand_in.edges(*key, "nue"), release.edges(*key, "nue"))


def test_the_release_may_be_given_as_all_its_files_and_some_of_them_twice(shared):
    folder = shared / "data/t2k_flux"
    again = folder / "../t2k_flux/t2kflux_2020_covariance.root"
    assert len(read_t2k_flux([*folder.iterdir(), again]).names) == 100
    with pytest.raises(InputError, match=r"0 of the first and 16 of the second in .*kA_nominal"):
        read_t2k_flux(folder.glob("*nominal.root"))
