"""Cobaya, GetDist and CmdStan."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reading import draws, whole

from nfconstraint import InputError
from nfconstraint.training.chain import Values
from nfconstraint.training.readers import read_chain

TABLE = abs(draws(size=8))
SETTINGS = """
theory: !!python/object/apply:os.mkdir [ran]
sampler: {mcmc: {temperature: 1}}
params:
  a: {prior: {min: 0, max: 1e1}}
  b: {prior: [-4, 4], periodic: True}
  c: {prior: {dist: expon, loc: -1}}
  d: {prior: {dist: norm, scale: 3}}
  fixed: 3
  sum: {derived: 'lambda a, b: a + b'}
"""


@pytest.fixture
def cobaya():
    for i in (1, 2):
        np.savetxt(f"run.{i}.txt", i * TABLE, header="weight minuslogpost a b c d sum chi2__x")
    Path("run.updated.yaml").write_text(SETTINGS)


@pytest.mark.parametrize("files", ["run.updated.yaml", "run.1.txt run.2.txt run.updated.yaml"])
def test_cobaya(cobaya, files):
    chain, both = read_chain(files.split()), np.vstack([TABLE, 2 * TABLE])
    points, weights, values = whole(chain)
    assert (chain.names, len(chain.runs)) == (("a", "b", "c", "d"), 2)
    assert_array_equal(np.c_[weights, -values, points], both[:, :6])
    assert chain.parameters.lower.tolist() == [0, -4, -1, -np.inf]
    assert chain.parameters.upper.tolist() == [10, 4, np.inf, np.inf]
    assert chain.parameters.periodic == ("b",)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("temperature: 1", "temperature: 2", "temperature 2"),
        ("  d:", "  e:", "samples 'e', which run.1.txt does not have"),
        ("fixed: 3", "fixed: " + "[" * 600, "cannot read run.updated.yaml"),
    ],
    ids=["tempered", "another run's", "nested"],
)
def test_cobaya_settings_that_do_not_fit(cobaya, old, new, message):
    Path("run.updated.yaml").write_text(SETTINGS.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_chain("run.1.txt")


def test_settings_that_refer_to_themselves_are_never_spelt_out(cobaya):
    doubling = "".join(f"x{i + 1}: &x{i + 1} [*x{i}, *x{i}]\n" for i in range(24))
    text = "x0: &x0 [a]\n" + doubling + SETTINGS.replace("True", "*x24")
    Path("run.updated.yaml").write_text(text)
    read_chain("run.1.txt")  # imports take memory too
    tracemalloc.start()
    periodic, peak = read_chain("run.1.txt").parameters.periodic, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not periodic
    assert peak < 2**23


def test_cobaya_without_its_settings_says_so(cobaya):
    Path("run.updated.yaml").unlink()
    chain = read_chain("run.1.txt")
    assert chain.names == ("a", "b", "c", "d", "sum")
    assert any("no .updated.yaml" in note for note in chain.notes)


def test_getdist():
    np.savetxt("run_1.txt", TABLE[:, :6])
    Path("run.paramnames").write_text("a \\alpha_1 # x\nb*\tb\nc\nd\n")
    Path("run.ranges").write_text("a 0 N\nc -4 4 periodic\nd 1 1\nother 2 2\n")
    Path("run.properties.ini").write_text("burn_removed = T\n")
    chain = read_chain("run_1.txt")
    points, weights, values = whole(chain)
    assert_array_equal(np.c_[weights, -values, points], TABLE[:, [0, 1, 2, 4]])
    assert (chain.names, chain.parameters.periodic) == (("a", "c"), ("c",))
    assert (chain.parameters.upper.tolist(), chain.runs[0].burn_in) == ([np.inf, 4], 0)
    Path("run.paramnames").write_text("a\nb\n")
    with pytest.raises(InputError, match=r"has 2 names, but run_1\.txt has 4"):
        read_chain("run_1.txt")


def write_stan(names, table, freedom, settings="method = sample (Default)"):
    rows = [",".join(map(repr, row)) for row in np.c_[draws(size=2), table].tolist()]
    mass = ["# Diagonal elements of inverse mass matrix:", "# " + ", ".join(["1.5e-2"] * freedom)]
    header = [f"# {line}" for line in settings.split(";")] + [f"lp__,energy__,{names}"]
    Path("s.csv").write_text("\n".join([*header, *rows[:5], *mass, *rows[5:], "# Elapsed\n"]))
    return read_chain("s.csv")


def test_stan_keeps_the_parameters_block():
    table = TABLE[:, :6].copy()
    table[:, :3] /= table[:, :3].sum(axis=1, keepdims=True)
    settings = "method = sample; num_warmup = 10; save_warmup = true; thin = 2"
    chain = write_stan("p.1,p.2,p.3,mu,twice,y", table, 3, settings)
    assert chain.names == ("p.1", "p.2", "p.3", "mu")
    assert (chain.values, chain.runs[0].burn_in) == (Values.WITH_JACOBIAN, 5)
    assert_array_equal(whole(chain)[0], table[:, :4])
    assert read_chain("s.csv", pick=["twice", "p"]).names == ("twice", "p.1", "p.2", "p.3")


def test_stan_keeps_what_follows_a_matrix_whose_freedom_is_unknown():
    chain = write_stan("L.1.1,L.2.1,L.1.2,L.2.2,a,b,c,log_lik.1", TABLE, 4)
    assert chain.names[4:] == ("a", "b", "c")


def test_stan_approximations_are_refused():
    with pytest.raises(InputError, match="method 'variational'"):
        write_stan("a", TABLE[:, 0], 1, "method = variational")
