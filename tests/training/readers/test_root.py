import json
from pathlib import Path

import awkward
import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose, assert_array_equal
from reading import draws, whole
from uproot.writing import identify

from nfconstraint import InputError
from nfconstraint.training.chain import Values
from nfconstraint.training.readers import read, read_chain, read_covariance
from nfconstraint.training.readers.choices import Choices
from nfconstraint.training.readers.gaussian import gaussian_flow
from nfconstraint.training.readers.mach3 import read_mach3
from nfconstraint.training.readers.root import open_root
from nfconstraint.training.readers.root_covariance import find_matrix, read_root_covariance

POINTS = draws()
COVARIANCE = np.cov(POINTS.T)


def write(objects, kind="mktree"):
    with uproot.recreate("f.root") as file:
        for key, content in objects.items():
            if isinstance(content, dict):
                getattr(file, kind)(key, content)
            else:
                file[key] = content
    return "f.root"


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_any_tree(kind):
    branches = {
        "a-b": POINTS[:, 0],
        "a": POINTS[:, 1:],
        "ragged": awkward.unflatten(np.ones(90), [1, 2] * 30),
        "weight": np.arange(60, dtype="f4"),
    }
    file = write({"settings": {"n": np.ones(1)}, "fit/draws": branches}, kind)
    chain = read_chain(file, pick=["a-b", "a"])
    assert chain.names == ("a-b", "a[0]", "a[1]")
    assert_array_equal(np.column_stack(whole(chain)[:2]), np.c_[POINTS, np.arange(60)])
    assert any("'ragged'" in note for note in chain.notes)


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_chains_that_begin_inside_baskets(kind):
    branches = mach3_branches(step=np.r_[0:25, 0:35])
    with uproot.recreate("f.root") as file:
        getattr(file, kind)("posteriors", {name: own[:7] for name, own in branches.items()})
        for rows in (slice(7, 30), slice(30, 31), slice(31, 60)):
            file["posteriors"].extend({name: own[rows] for name, own in branches.items()})
    chain = read_chain("f.root", pick=["param_?", "delta_cp"])
    assert [run.rows for run in chain.runs] == [25, 35]
    assert_array_equal(whole(chain)[0], POINTS)


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_a_vector_that_changes_its_length_late(kind):
    file = write({"t": {"x": awkward.unflatten(np.ones(402), [2] * 199 + [1, 3])}}, kind)
    with pytest.raises(InputError, match="the length of 'x' changes"):
        whole(read_chain(file, pick="x"))


def test_trees_that_are_empty_or_several():
    with uproot.recreate("f.root") as file:
        file.mktree("posteriors", {"x": float, "LogL": float})
    with pytest.raises(InputError, match="the tree 'posteriors' is empty"):
        read("f.root")
    write({"one": {"x": POINTS[:, 0]}, "two": {"y": POINTS[:, 1]}})
    with pytest.raises(InputError, match="choose one of 'one', 'two' with --object"):
        read("f.root")
    assert read("f.root", object="two").names == ("y",)


class Stored:
    """An object of a class that uproot reads but cannot write."""

    def __init__(self, classname, **members):
        self.classname, self.member = classname, members.__getitem__


class Names(list):
    classname = "TObjArray"


class Folder(dict):
    def classnames(self, cycle):
        return {key: content.classname for key, content in self.items()}


CONFIG = """
Systematics:
- Systematic: {Names: {FancyName: MaQE}, ParameterBounds: [-9, 9.]}
- Systematic: {Names: {FancyName: Norm 1}, ParameterBounds: ["", 1e1]}
- Systematic:
    Names: {FancyName: delta_cp}
    ParameterBounds: [-999, 999]
    SpecialProposal: {CircularBounds: [-4, 4]}
"""


def mach3_branches(**changes):
    return {
        "param_0": POINTS[:, 0],
        "param_1": POINTS[:, 1],
        "delta_cp": POINTS[:, 2],
        "param_0_Prop": POINTS[:, 1],
        "LogL": np.arange(60.0),
        "LogL_sample_0": np.ones(60),
        "step": np.arange(60),
    } | changes


def test_mach3_merged_reweighted_and_out_of_bounds():
    steps, weights = np.r_[0:40, 0:20], np.linspace(1, 2, 60)
    logl = np.r_[1234567890, 1:60].astype(float)
    chain = read_chain(write({"posteriors": mach3_branches(step=steps, Weight=weights, LogL=logl)}))
    assert chain.names == ("param_0", "param_1", "delta_cp")
    assert [(run.rows, run.burn_in) for run in chain.runs] == [(40, 8), (20, 4)]
    points, found, values = whole(chain)
    assert_array_equal(points, POINTS)
    assert_array_equal(found, np.r_[0, weights[1:]])
    assert_allclose(values[1:], (np.log(weights) - logl)[1:])


@pytest.mark.parametrize(("stated", "rows"), [(100, 10), (0, 0), (10**6, 12)])
def test_mach3_takes_names_bounds_and_burn_in_from_its_configuration(stated, rows):
    file = write({"posteriors": mach3_branches(step=10 * np.arange(60))})
    macros = {
        "CovarianceFolder/Config_xsec_cov": CONFIG,
        "MaCh3_Config": f"General:\n  MCMC:\n    BurnInSteps: {stated}",
    }

    class WithMacros(dict):
        def keys(self, **_):
            return list(macros)

    with open_root(Path(file)) as folder:
        stored = {key: Stored("TMacro", fLines=text.split("\n")) for key, text in macros.items()}
        table = read_mach3(Path(file), WithMacros(stored, posteriors=folder["posteriors"]))
    assert table.bounds == {"MaQE": (-9, 9), "Norm 1": (-np.inf, 10), "delta_cp": (-4, 4)}
    assert (table.periodic, table.streams[0].burn_in) == ({"delta_cp"}, rows)


def test_gundam_chain():
    points = np.c_[POINTS, np.full(60, np.nan)].astype("f4")
    steps = {"Points": awkward.from_regular(points), "LogLikelihood": -np.arange(60.0)}
    steps["LLHPenalty"] = np.ones(60)
    sets = {
        "parameterSetNames": ["Flux Systematics", "Xsec"],
        "parameterSetCounts": [2, 2],
        "parameterName": ["#0", "#1", "#0_MA QE", "#1_off"],
        "parameterEnabled": [True, True, True, False],
        "parameterMin": [np.nan, -9, -8, 0],
        "parameterMax": [np.nan] * 4,
    }
    with uproot.recreate("f.root") as file:
        file.mktree("FitterEngine/fit/MCMC", steps)
        entry = {key: awkward.Array([value]) for key, value in sets.items()}
        file.mkrntuple("FitterEngine/fit/parameterSets", entry)
    chain = read_chain("f.root")
    assert chain.names == ("Flux Systematics/#0", "Flux Systematics/#1", "Xsec/#0_MA QE")
    assert chain.parameters.lower.tolist() == [-np.inf, -9, -8]
    assert chain.values is Values.LOG_LIKELIHOOD
    assert_array_equal(whole(chain)[0], points[:, :3])
    assert_array_equal(whole(chain)[2], -np.arange(60))


def histogram(matrix, names):
    labels = identify.to_THashList([identify.to_TObjString(name) for name in names])
    for i, label in enumerate(labels, 1):
        label._bases[0]._members["@fUniqueID"] = i
    size = len(names)
    axes = [identify.to_TAxis(axis, "", size, 0, size, fLabels=labels) for axis in "xy"]
    data = np.pad(matrix, 1).ravel()
    return identify.to_TH2x("h", "", data, *[0.0] * 8, None, *axes)


def gundam_fit():
    names = ["Flux Systematics/#0", "Xsec/#1_MA QE", "Xsec/#2_E_b"]
    state = [
        {"name": "Xsec", "parameterValues": [
            {"name": "fixed", "value": 9}, {"name": "MA QE", "value": 2},
            {"name": "E_b", "value": 3}
        ]},
        {"name": "Flux Systematics", "parameterValues": [{"title": "#0", "value": 1}]},
    ]  # fmt: skip
    top = "FitterEngine/postFit/"
    return names, {
        top + "parState_TNamed": json.dumps({"parameterSetList": state}),
        top + "Hesse/hessian/postfitCovariance_TH2D": histogram(np.eye(3), names),
        top + "Hesse/hessian/postfitCovarianceOriginal_TH2D": histogram(COVARIANCE, names),
        top + "bestFitStats": {"fitConverged": np.array([True])},
    }


def test_gundam_fit_is_not_read_in_the_eigenbasis():
    names, objects = gundam_fit()
    flow = read(write(objects))
    assert (list(flow.names), flow.mode.tolist()) == (names, [1, 2, 3])
    assert_allclose(flow.covariance, COVARIANCE)
    objects["FitterEngine/postFit/bestFitStats"] = {"fitConverged": np.array([False])}
    with pytest.raises(InputError, match="did not converge"):
        read(write(objects))
    del objects["FitterEngine/postFit/Hesse/hessian/postfitCovarianceOriginal_TH2D"]
    with pytest.raises(InputError, match=r"has no .*postfitCovarianceOriginal_TH2D"):
        read(write(objects))


def test_a_histogram_with_labels():
    file = write({"cov": histogram(COVARIANCE, "abc"), "corr": histogram(np.eye(3), "abc")})
    flow = read_covariance(file, central=[1, 2, 3])
    assert (flow.names, flow.mode.tolist()) == (("a", "b", "c"), [1, 2, 3])
    assert_allclose(flow.covariance, COVARIANCE)


def vector(*values):
    return Stored("TVectorT<double>", fElements=np.array(values))


def from_folder(objects, **options):
    folder, choices, path = Folder(objects), Choices(**options), Path("f.root")
    key = choices.object or find_matrix(path, folder.classnames(False))
    return gaussian_flow(read_root_covariance(path, folder, key, choices), choices)


PACKED = Stored("TMatrixTSym<double>", fNrows=3, fNcols=3, fElements=COVARIANCE[np.triu_indices(3)])


def test_a_packed_matrix_among_mach3s_many_vectors():
    objects = {
        "xsec_cov": PACKED,
        "xsec_spline_names": Names("xyz"),
        "xsec_param_names": Names("abc"),
        "xsec_param_prior": vector(1, 2, 3),
        "xsec_param_nom": vector(0, 0, 0),
        "xsec_flat_prior": vector(0, 1, 0),
        "xsec_param_knot_weight_lb": vector(5, 5, 5),
        "xsec_param_lb": vector(-7, -8, -9),
    }
    flow = from_folder(objects)
    assert (flow.names, flow.lower.tolist()) == (("a", "c"), [-7, -9])
    assert_allclose(flow.mode, [1, 3])
    assert_allclose(flow.covariance, COVARIANCE[::2, ::2])
    with pytest.raises(InputError, match="has 2 names, but 'xsec_cov' has 3 rows"):
        from_folder(objects | {"xsec_param_names": Names("ab")})


def test_a_post_fit_matrix_never_gets_the_priors_centre():
    objects = {"prefit_cov": PACKED, "postfit_cov": PACKED, "prefit_params": vector(1, 1, 1)}
    with pytest.raises(InputError, match="several covariances"):
        from_folder(objects)
    with pytest.raises(InputError, match="no central values"):
        from_folder(objects, object="postfit_cov")
    objects["postfit_params"] = vector(1, 2, 3)
    assert from_folder(objects, object="postfit_cov").mode.tolist() == [1, 2, 3]
    assert from_folder(objects, object="prefit_cov").mode.tolist() == [1, 1, 1]
    del objects["postfit_params"], objects["postfit_cov"], objects["prefit_params"]
    with pytest.raises(InputError, match="no central values"):
        from_folder(objects | {"postfit_params": vector(1, 2, 3)})
