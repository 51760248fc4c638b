"""The fixed likelihoods in ../shared, each as a `Target` with an independent way to score it."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import lhc_workspaces
import numpy as np

from nfconstraint.training import Target

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.insert(0, str(SHARED / "yardstick"))

import near_detector  # noqa: E402
import shapes  # noqa: E402

DETECTORS = {
    "standard": {},
    "walls": {"dial_sigma": 0.15, "bound": 0.97},
    "t2k": {"detector": 552, "dials": 59},
}
SHAPES = ("Skewed", "Banana", "OnTheWall", "TwoModes", "Phase")
ATLAS = SHARED / "data/pyhf/ATLAS-SUSY-2018-31_BkgOnlyA.json"


@dataclass
class Yardstick:
    target: Target
    nll: object
    """-ln L for a batch, not through the Target."""
    source: object = None


def yardstick(name, seed=1, gradients=False):
    if name == "atlas":
        return workspace_yardstick(json.loads(ATLAS.read_text()))
    if name in lhc_workspaces.DESIGNS:
        settings = lhc_workspaces.DESIGNS[name].modifier_settings
        return workspace_yardstick(lhc_workspaces.workspace(name, seed), settings)
    if name == "awkward":
        return awkward_yardstick(seed)
    if name in SHAPES:
        source = getattr(shapes, name)(seed=seed)
        options = {"start": source.start, "periodic": source.periodic}
    else:
        source = near_detector.NearDetector(seed=seed, **DETECTORS[name])
        options = {"best_fit": source.best_fit, "covariance": source.covariance}
        options |= {"gradient": source.gradient} if gradients else {}
    bounds = {"lower": source.lower, "upper": source.upper}
    target = Target(nll=source.nll, names=source.names, vectorized=True, **bounds, **options)
    return Yardstick(target, source.nll, source)


def awkward_yardstick(seed):
    """The standard likelihood in units from 1e-4 to 1e3, rounded to float32, plus 1e7.

    It comes with no best fit or covariance.
    """
    source = near_detector.NearDetector(seed=seed)
    unit = 10 ** np.random.default_rng(seed).uniform(-4, 3, len(source.names))

    def rounded(x):
        return 1e7 + source.nll(np.float32(x) / unit).astype(np.float32).astype(float)

    target = Target(nll=rounded, names=source.names, start=unit, vectorized=True)
    return Yardstick(target, lambda x: source.nll(x / unit))


def workspace_yardstick(spec, modifier_settings=None, batch=100):
    """Scored by pyhf's NumPy backend, while training uses JAX."""
    import pyhf

    workspace = pyhf.Workspace(spec)
    options = {"modifier_settings": modifier_settings} if modifier_settings else {}
    model = workspace.model(poi_name=None, batch_size=batch, **options)
    data = np.tile(workspace.data(model), (batch, 1))
    free = ~np.array(model.config.suggested_fixed())

    def nll(points):
        rows = np.tile(model.config.suggested_init(), (len(points) + -len(points) % batch, 1))
        rows[: len(points), free] = points
        with np.errstate(all="ignore"):
            values = [model.logpdf(part, data) for part in np.split(rows, len(rows) // batch)]
        return np.nan_to_num(-np.concatenate(values)[: len(points)], nan=np.inf, posinf=np.inf)

    return Yardstick(Target.from_pyhf(workspace, **options), nll)
