"""Files that have a plausible wrong reading."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose
from reading import draws, whole

from nfconstraint import InputError
from nfconstraint.cli.reading import Reading
from nfconstraint.training.chain import Values
from nfconstraint.training.covariances import read_prior
from nfconstraint.training.readers import read, read_chain
from nfconstraint.training.readers.root_covariance import _Neighbours

TABLE = abs(draws(size=4))
COVARIANCE = np.array([[4.0, 1.0], [1.0, 1.0]])


def table(header, rows=TABLE, name="t.txt", **options):
    np.savetxt(name, rows, header=header)
    return read_chain(name, **options)


def notes(chain):
    return " ".join(chain.notes)


def test_companions_are_found_in_any_case():
    np.savetxt("run_1.TXT", TABLE)
    Path("run.PARAMNAMES").write_text("a\nb\n")
    Path("run.RANGES").write_text("a 0 9\nb* 0 N\n")
    for file in ("run_1.TXT", "run.PARAMNAMES"):
        assert read_chain(file).parameters.lower.tolist() == [0, 0]


def test_ranges_that_are_missing_empty_or_for_other_names_are_noted():
    Path("t.paramnames").write_text("a\nb\n")
    assert "There is no .ranges" in notes(table(""))
    for content, missing in (("", "'a', 'b'"), ("a 0 N\nB 0 N\n", "'b'")):
        Path("t.ranges").write_text(content)
        assert f"t.ranges gives no bounds for {missing}." in table("").notes


def test_ranges_serve_a_table_that_the_user_names():
    Path("t.ranges").write_text("a 0 9\n")
    chain = table("", names=["weight", "nll", "a", "b"])
    assert chain.parameters.upper.tolist() == [9, np.inf]


def test_a_header_that_contradicts_the_paramnames_is_refused():
    Path("t.paramnames").write_text("a\nb\n")
    with pytest.raises(InputError, match="order the names differently"):
        table("w like b a")


@pytest.mark.parametrize("option", ["weight", "nll"])
def test_a_column_that_loses_its_role_does_not_become_a_parameter(option):
    assert table("weight minuslogpost a own", **{option: "own"}).names == ("a",)


def test_log_weights_keep_their_ratios_between_files():
    for name, shift in (("1.txt", 0), ("2.txt", -3)):
        table("logwt a b c", TABLE + np.array([shift, 0, 0, 0]), name)
    first, second = whole(read_chain(["1.txt", "2.txt"]))[1].reshape(2, -1)
    assert_allclose(second / first, np.exp(-3))


def test_parameters_named_like_a_samplers_columns():
    chain = table("index chi_1 chi_2 w")
    assert chain.names == ("index", "chi_1", "chi_2", "w")
    assert "unless --weight says so: 'w'" in notes(chain)
    assert table("index a", np.c_[np.arange(60), TABLE[:, 0]]).names == ("a",)


def test_counts_may_be_weights():
    rows = np.c_[np.arange(60) % 3 + 1, TABLE[:, 0]]
    with pytest.raises(InputError, match="may have weights, in 'count'"):
        table("count a", rows)
    assert_allclose(whole(table("count a", rows, weight="count"))[1], rows[:, 0])
    assert table("count a", rows, drop=["count"]).names == ("a",)


def test_stans_columns_in_another_order_or_format():
    columns = dict(zip(["a", "energy__", "b", "lp__"], TABLE.T, strict=True))
    np.savez("t.npz", **columns)
    for chain in (read_chain("t.npz"), table(" ".join(columns))):
        assert (chain.names, chain.values) == (("a", "b"), Values.WITH_JACOBIAN)
    assert "does not show where the parameters block ends" in notes(chain)


def test_the_weights_that_r_adds_to_stans_draws():
    chain = table("lp__ a b .log_weight")
    assert chain.names == ("a", "b")
    assert_allclose(whole(chain)[1], np.exp(TABLE[:, 3] - TABLE[:, 3].max()))


@pytest.mark.parametrize("row", ["{a} {b}", '"{i}" {a} {b}'], ids=["two columns", "thinned in R"])
def test_spaced_tables_with_decimal_commas(row):
    rows = [row.format(i=501 + 5 * i, a=a, b=b) for i, (a, b) in enumerate(TABLE[:, :2])]
    Path("t.txt").write_text("\n".join(["a b", *rows, ""]).replace(".", ","))
    assert_allclose(whole(read_chain("t.txt"))[0], TABLE[:, :2])


def test_words_in_the_first_column():
    rows = "chain,a\n" + "".join(f"{'AB'[i % 2]},{a}\n" for i, a in enumerate(TABLE[:, 0]))
    Path("t.csv").write_text(rows)
    assert "all rows are taken as one chain" in notes(read_chain("t.csv"))
    Path("t.csv").write_text(rows + "Total,48.2\n")
    with pytest.raises(InputError, match="line 62 is a summary, 'Total'"):
        read_chain("t.csv")


@pytest.mark.parametrize("given", [{"bounds": [[0, 9]] * 4}, {"lower": 0, "upper": 9}])
def test_bounds_in_an_npz(given):
    np.savez("t.npz", samples=TABLE, **given)
    own = read_chain("t.npz").parameters
    assert (own.lower.tolist(), own.upper.tolist()) == ([0] * 4, [9] * 4)


def test_nothing_in_an_npz_is_passed_over():
    np.savez("t.npz", samples=TABLE, weights=TABLE[:, 0].astype(object))
    with pytest.raises(InputError, match="weights in 'weights' as real numbers"):
        read_chain("t.npz")
    np.savez("t.npz", a=TABLE[:, 0], b=TABLE[:, 1] * 1j)
    assert "not real numbers: 'b'" in notes(read_chain("t.npz"))
    with pytest.raises(InputError, match="--names does not apply"):
        read_chain("t.npz", names=["x"])


def test_only_a_covariance_is_taken_for_one():
    np.savez("m.npz", corr=[[1, 0.5], [0.5, 1]], errors=[2, 1], mean=[0, 0])
    assert_allclose(read("m.npz").covariance, COVARIANCE)
    np.savez("m.npz", hessian=COVARIANCE, mean=[0, 0])
    stems = "inv_cov postfit_hessian planck_invcov_2018 fitInvCov cov_inverse FisherMatrix2"
    for file in (inverses := [f"{stem}.txt" for stem in stems.split()]):
        np.savetxt(file, COVARIANCE)
    for file in ["m.npz", *inverses]:
        with pytest.raises(InputError, match="by its name"):
            read(file, central=0)
    np.savez("hessian.npz", cov=COVARIANCE)
    assert_allclose(read("hessian.npz", central=0).covariance, COVARIANCE)
    np.savetxt("correlation.txt", [[1, 0.5], [0.5, 1]])
    with pytest.raises(InputError, match="holds correlations but no errors"):
        read("correlation.txt", central=0)


@pytest.mark.parametrize(
    "stem", ["cov_inverted_ordering", "minv_cov", "cov_from_hessian", "correlated_pulls"]
)
def test_a_covariance_whose_name_only_resembles_something_else(stem):
    np.savetxt(f"{stem}.txt", pulls := [[1, 0.5], [0.5, 1]])
    assert_allclose(read(f"{stem}.txt", central=0).covariance, pulls)


def test_a_prior_is_not_taken_for_the_best_fit():
    np.savez("m.npz", cov=COVARIANCE, prior=[0, 0], best_fit=[1, 2])
    Path("m.csv").write_text("name,best fit,a,b\na,1,4,1\nb,2,1,1\nprior,,0,0\n")
    for file in ("m.npz", "m.csv"):
        with pytest.raises(InputError, match=r"'prior', 'best_fit'|'best fit' and 'prior'"):
            read(file)
    assert_allclose(read("m.npz", central="best_fit").mode, [1, 2])


@pytest.mark.parametrize(
    ("matrix", "vectors", "chosen"),
    [
        ("cov", "prior bestfit", None),
        ("cov", "prefit_params postfit_params", None),
        ("bestfit_cov", "prior values", "values"),
        ("prior_cov", "nominal bestfit prior_width", "nominal"),
        ("xsec_cov", "flux_prior xsec_nom xsec_prior", "xsec_prior"),
    ],
)
def test_the_central_values_beside_a_root_matrix(matrix, vectors, chosen):
    # uproot writes no vectors, so the choice is given their names and sizes.
    with uproot.recreate("m.root") as folder:
        beside = _Neighbours(Path("m.root"), folder, matrix, 2)
    sizes = dict.fromkeys(vectors.split(), 2)
    if chosen:
        assert beside._choose("central values", sizes) == chosen
    else:
        with pytest.raises(InputError, match="give --central"):
            beside._choose("central values", sizes)


def test_no_option_overrides_another():
    np.savetxt("m.txt", COVARIANCE, header="a b")
    flow = Reading(central=["a=1", "0"], bounds=["b=0.5:"]).read([Path("m.txt")])
    assert_allclose(flow.mode, [1.5, 0.5], atol=1e-6)
    assert "'b' lie outside their bounds" in flow.provenance["notes"][0]
    for options in (Reading(central=["1", "0"]), Reading(central=["0"], bounds=["a=0:", "a=:5"])):
        with pytest.raises(InputError, match="both"):
            options.read([Path("m.txt")])


@pytest.mark.parametrize("other", [{"pick": ["a", "b"]}, {"drop": ["a"]}, {"nll": "a"}])
def test_stated_weights_are_never_ignored(other):
    with pytest.raises(InputError, match=r"'a' .*cannot be"):
        table("a b c d", weight="a", **other)


def test_refusals_say_what_would_work():
    np.savetxt("m.txt", COVARIANCE, header="a b")
    with pytest.raises(InputError, match=r"no central values.*save it as a \.nfm file first"):
        read_prior("m.txt")
    with h5py.File("t.h5", "w") as file:
        file["posterior"] = TABLE
    with pytest.raises(InputError, match="bare array, not a group: save it as NPZ"):
        read("t.h5")
