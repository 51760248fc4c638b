"""Every route from one workspace or model to another keeps the constraint, once, or refuses."""

import copy
import json
import pickle
import shutil

import numpy as np
import pyhf
import pytest
from workspaces import (
    JES,
    STAT,
    constraint,
    modifier,
    restore_backend,  # noqa: F401
    save_gaussian,
    spec,
    use,
)

from nfconstraint import FormatError, InputError
from nfconstraint.adapters.pyhf import Model, Workspace

WIDTHS = {"JES": (0.3, 0.5), "flux_0": (1.1, 0.1), "stat[1]": (0.9, 0.05), "xsec_ccqe": (2, 1)}
ND = constraint(bins=["flux_0", None, "flux_0"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flows")
    save_gaussian(folder / "nd.nfm", WIDTHS, 0.3, lower={"flux_0": 0.5})
    return folder


@pytest.fixture
def workspace(folder, tmp_path, monkeypatch):
    """Used from a folder that has another model under the same file name."""
    save_gaussian(tmp_path / "nd.nfm", dict.fromkeys(WIDTHS, (1, 1)))
    monkeypatch.chdir(tmp_path)
    return Workspace(spec(JES, ND, STAT), base_dir=folder)


def term(model):
    """The constraint terms at a point that is given by name."""
    point = {"JES": -0.2, "flux_0": 1.2, "xsec_ccqe": 1.5}
    pars = np.array([point.get(name, 1.0) for name in model.config.par_names])
    return float(model.constraint_logpdf(np.array(model.config.auxdata), pars))


ROUTES = {
    "Model(spec)": lambda w: Model(w.model().spec),
    "build": lambda w: Workspace.build(w.model(), w.data(w.model())).model(),
    "build, through JSON": lambda w: Workspace(
        json.loads(
            json.dumps(Workspace.build(w.model(), np.array(w.data(w.model()))), allow_nan=False)
        )
    ).model(),
    "Workspace(workspace)": lambda w: Workspace(w).model(),
    "sorted": lambda w: Workspace.sorted(w).model(),
    "prune": lambda w: w.prune(samples=["signal"]).model(poi_name=None),
    "prune a covered modifier": lambda w: w.prune(modifiers=["JES"]).model(),
    "rename": lambda w: w.rename(
        {"nd": "near", "mu": "r"}, {"background": "b"}, {"SR": "far"}
    ).model(),
    "patch": lambda w: w.model(
        patches=[[{"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 1}]]
    ),
    "combine with plain": lambda w: Workspace.combine(
        pyhf.Workspace(spec(JES, channel="B")), w, "outer"
    ).model(),
    "combine with itself": lambda w: Workspace.combine(w, w, "outer").model(),
    "pickled workspace": lambda w: pickle.loads(pickle.dumps(w)).model(),
    "copied workspace": lambda w: copy.deepcopy(w).model(),
    "pickled model": lambda w: pickle.loads(pickle.dumps(w.model())),
    "copied model": lambda w: copy.deepcopy(w.model()),
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_constraint_is_kept_once(workspace, route):
    model = workspace.model()
    own_terms = 2 * pyhf.tensorlib.normal_logpdf(1, 1, 0.1)
    expected = model.flows["nd"].log_prob([-0.2, 1.2, 1, 1.5]) + own_terms
    assert model.flows["nd"].mode[0] == 0.3
    before = copy.deepcopy(dict(workspace))
    assert term(ROUTES[route](workspace)) == pytest.approx(expected)
    assert dict(workspace) == before


@pytest.mark.parametrize(
    "route",
    [
        lambda w: pyhf.Model(w.model().spec),
        lambda w: pyhf.Model(w.model().spec, validate=False),
        lambda w: pyhf.Workspace(w),
        lambda w: pyhf.Workspace.model(w),
        lambda w: pyhf.Workspace.build(w.model(), w.data(w.model())),
        lambda w: pyhf.Workspace.build(w.model(), w.data(w.model()), validate=False).model(),
        lambda w: pyhf.Workspace.combine(w, w, "outer"),
        lambda w: pyhf.Workspace.sorted(w),
    ],
)
def test_plain_pyhf_refuses_rather_than_drop_it(workspace, route):
    errors = pyhf.exceptions.InvalidSpecification, pyhf.exceptions.InvalidModifier
    with pytest.raises(errors, match="nfconstraint"):
        route(workspace)


@pytest.mark.parametrize(
    "route",
    [
        lambda w: w.prune(samples=["background"]),
        lambda w: Workspace.combine(w, Workspace(spec(JES, channel="B")), "outer").prune(
            channels=["SR"]
        ),
        lambda w: w.model(
            patches=[[{"op": "replace", "path": "/channels/0/samples/1/modifiers", "value": [JES]}]]
        ),
        lambda w: Workspace.combine(pyhf.Workspace(spec(JES)), w, "left outer"),
        lambda w: Workspace.combine(pyhf.Workspace(spec(JES)), w, "outer", merge_channels=True),
    ],
)
def test_losing_it_on_the_side_is_refused(workspace, route):
    with pytest.raises(InputError, match="would drop the constraint 'nd'"):
        route(workspace)


@pytest.mark.parametrize("how", [{"modifiers": ["nd"]}, {"modifier_types": ["nfconstraint"]}])
def test_pruning_it_by_name_gives_the_plain_workspace(workspace, how):
    pruned, plain = workspace.prune(**how), pyhf.Workspace(spec(JES, STAT))
    assert pruned == plain
    assert term(pruned.model()) == term(plain.model())
    assert workspace.prune() == workspace


@pytest.mark.parametrize("name", ["JES", "stat"])
def test_renaming_a_parameter_out_of_the_flow_is_refused(workspace, name):
    with pytest.raises(InputError, match=f"renaming '{name}' would take it out"):
        workspace.rename(modifiers={name: "other"})


def test_renaming_a_parameter_into_the_flow_links_it(workspace, folder):
    apart = Workspace(spec(JES | {"name": "jet_scale"}, ND, STAT), folder)
    assert term(apart.rename({"jet_scale": "JES"}).model()) == term(workspace.model())


def test_a_patch_may_bring_the_constraint(workspace, folder):
    patch = [{"op": "add", "path": "/channels/0/samples/1/modifiers/0", "value": ND}]
    assert term(Workspace(spec(JES, STAT), folder).model(patches=[patch])) == term(
        workspace.model()
    )


def test_a_patch_of_a_patch_set_applies(workspace):
    step = {"op": "replace", "path": "/channels/0/samples/0/data", "value": [1, 2, 3]}
    about = {"references": {"hepdata": "ins1234567"}, "description": "", "labels": ["mass"]}
    patches = pyhf.PatchSet(
        {
            "metadata": about | {"digests": {"sha256": pyhf.utils.digest(workspace)}},
            "patches": [{"metadata": {"name": "light", "values": [1]}, "patch": [step]}],
            "version": "1.0.0",
        }
    )
    patches.verify(workspace)
    model = workspace.model(patches=[patches["light"]])
    assert model.spec["channels"][0]["samples"][0]["data"] == [1, 2, 3]
    assert term(model) == term(workspace.model())


def test_combining_folders_tells_copies_from_namesakes(workspace, folder, tmp_path):
    other = Workspace(spec(JES, ND, channel="B"), tmp_path)
    with pytest.raises(InputError, match="'nd' name different models"):
        Workspace.combine(workspace, other, "outer").model()
    shutil.copy(folder / "nd.nfm", tmp_path)
    combined = Workspace.combine(workspace, other, "outer")
    assert term(combined.model()) == pytest.approx(term(workspace.model()))
    with pytest.raises(InputError, match="'again' and 'nd' would both constrain 'JES'"):
        Workspace.combine(workspace, other.rename({"nd": "again"}), "outer").model()


def test_a_pickled_model_needs_no_file_and_runs_on_another_backend(tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {"JES": (0.3, 0.5)})
    workspace = Workspace(spec(JES, constraint()), tmp_path)
    model = workspace.model()
    use("numpy")
    expected = pyhf.infer.mle.fit(workspace.data(model), model)
    frozen = pickle.dumps(model)
    (tmp_path / "nd.nfm").unlink()
    thawed = pickle.loads(frozen)
    use("jax")
    found = pyhf.infer.mle.fit(workspace.data(model), thawed)
    assert np.asarray(found) == pytest.approx(expected, abs=1e-4)


def test_build_keeps_the_settings_of_lumi(folder):
    lumi = {"name": "lumi", "auxdata": [1], "sigmas": [0.02], "inits": [1], "bounds": [[0.9, 1.1]]}
    workspace = Workspace(spec(modifier("lumi", "lumi"), ND, settings=[lumi]), folder)
    model = workspace.model()
    assert term(Workspace.build(model, workspace.data(model)).model()) == term(model)


def setting(name, **values):
    return {"settings": [{"name": name, **values}]}


@pytest.mark.parametrize(
    ("modifiers", "options", "message"),
    [
        ([constraint(bins=["flux0", None, None])], {}, "'flux0'; did you mean 'flux_0'"),
        ([constraint(bins=["flux_0"])], {}, "'nd' of sample 'background'.*1 entries.*has 3 bins"),
        ([constraint(bins=[])], {}, "0 entries"),
        ([constraint(bins="flux_0")], {}, "data.bins: Input should be a valid list"),
        ([constraint(bin=["flux_0"] * 3)], {}, "did you mean 'bins'"),
        ([modifier("nd", "nfconstraint", {})], {}, "data.file: Field required"),
        ([modifier("nd", "nfconstraint")], {}, "'nd'.*data: Input should be"),
        ([constraint("absent.nfm")], {}, "no model file .*absent.nfm"),
        ([constraint(".")], {}, "no model file"),
        ([constraint("a\0b")], {}, "data.file"),
        ([constraint()], {}, "would have no effect"),
        ([JES | {"name": "JER"}, constraint()], {}, "no effect.*did you mean 'JER'"),
        ([JES | {"name": "jes"}, ND], {}, "has 'JES' and the workspace has 'jes'"),
        ([JES | {"name": "JSE"}, ND], {}, "has 'JES' and the workspace has 'JSE'"),
        ([JES | {"name": "alpha_JES"}, ND], {}, "the workspace has 'alpha_JES'"),
        ([JES | {"name": "xsec_cqe"}, ND], {}, "'xsec_ccqe' and the workspace has 'xsec_cqe'"),
        ([JES | {"name": "stat_1"}, ND], {}, r"'stat\[1\]' and the workspace has 'stat_1'"),
        ([STAT | {"name": "JES"}, ND], {}, r"has 'JES', but .* are 'JES\[0\]'"),
        ([JES | {"name": "stat"}, ND], {}, r"has 'stat\[1\]', but .* are 'stat'"),
        ([ND], setting("flux0", fixed=True), "'flux0'; did you mean 'flux_0'"),
        ([ND], setting("stat", fixed=True), "settings for 'stat' would be ignored"),
        ([ND, STAT], setting("stat[1]", fixed=True), r"'stat\[1\]'"),
        ([ND], setting("flux_0", bounds=[[0, 0.4]]), "bounds of 'flux_0' conflict"),
        ([ND, JES], setting("JES", bounds=[[4, 5]]), "bounds of 'JES' conflict"),
        ([ND], setting("flux_0", inits=[0.2]), "starts 'flux_0' at 0.2, outside"),
        ([ND, JES | {"name": "flux_0"}], setting("flux_0", fixed=True), "fixes 'flux_0' at 0,"),
    ],
)
def test_bad_input_is_named(folder, modifiers, options, message):
    with pytest.raises(InputError, match=message):
        Workspace(spec(*modifiers, **options), folder).model()


@pytest.mark.parametrize("name", ["JER", "JES_1", "flux_1", "xsec_ncqe"])
def test_names_that_differ_on_purpose_pass(folder, name):
    model = Workspace(spec(JES | {"name": name}, ND), folder).model()
    assert model.config.param_set(name).width() == [1]


def test_a_lookalike_can_be_declared_distinct(folder):
    declared = constraint(bins=["flux_0"] * 3, distinct=["JES"])
    config = Workspace(spec(JES | {"name": "jes"}, declared), folder).model().config
    assert config.param_set("jes").width() + config.param_set("JES").width() == [1, 0.5]


def test_default_bounds_that_exclude_the_best_fit_must_be_replaced(tmp_path):
    save_gaussian(tmp_path / "nd.nfm", {"norm": (25, 1)})
    modifiers = modifier("norm", "normfactor"), constraint()
    with pytest.raises(InputError, match=r"'norm' conflict: the default \[0, 10\] excludes"):
        Workspace(spec(*modifiers), tmp_path).model()
    model = Workspace(spec(*modifiers, **setting("norm", bounds=[[0, 50]])), tmp_path).model()
    assert model.config.param_set("norm").suggested_init == [25]


def test_a_damaged_file_is_named(folder, tmp_path):
    (tmp_path / "nd.nfm").write_bytes((folder / "nd.nfm").read_bytes()[:-9])
    with pytest.raises(FormatError, match=r"modifier 'nd'.*nd\.nfm"):
        Workspace(spec(ND), tmp_path).model()


def test_the_rest_of_the_workspace_is_still_validated(folder):
    with pytest.raises(pyhf.exceptions.InvalidSpecification):
        Workspace(spec(ND, modifier("JES", "normsys", {"hi": 1.1})), folder)


def test_xml_refuses_a_flow_and_is_still_written_without_one(workspace, tmp_path):
    from pyhf.writexml import writexml

    plain = pyhf.simplemodels.uncorrelated_background([5.0], [10.0], [2.0])
    assert b"Combination" in writexml(pyhf.Workspace.build(plain, [11, 25]), tmp_path, ".", "a")
    with pytest.raises(InputError, match="XML cannot hold the flow"):
        writexml(workspace, tmp_path, ".", "b")
