"""Invented HistFactory workspaces with the awkward features of published ones.

Control regions hold thousands of events and signal regions a few or none. Simulation statistics
are Gaussian (`staterror`) or Poisson (`shapesys`) with as little as one simulated event. Many
variations are lopsided or one-sided, and the signal strength is bounded at zero.
"""

from typing import NamedTuple

import numpy as np


class Design(NamedTuple):
    regions: int
    bins: int
    systematics: int
    poisson_share: float
    """Of the regions, whose simulation statistics are `shapesys`."""
    modifier_settings: dict | None = None


KINKED = {"normsys": {"interpcode": "code1"}, "histosys": {"interpcode": "code0"}}
DESIGNS = {
    "counting": Design(regions=8, bins=1, systematics=40, poisson_share=0.5),
    "kinked": Design(
        regions=6, bins=5, systematics=60, poisson_share=0.3, modifier_settings=KINKED
    ),
    "sparse": Design(regions=10, bins=8, systematics=70, poisson_share=0.7),
    "large": Design(regions=16, bins=10, systematics=185, poisson_share=0.3),
}
SIZEABLE = 70
BACKGROUNDS = ("top", "wjets", "zjets", "other")


def workspace(name, seed):
    design, rng = DESIGNS[name], np.random.default_rng(seed)
    # As in real analyses, a few systematics are large, and a longer list adds only small ones.
    sizes = np.minimum(0.02 * np.exp(rng.normal(0, 1.1, design.systematics)), 0.4)
    sizes[SIZEABLE:] /= 10
    pulls = rng.normal(0, 0.7, design.systematics)
    regions = [_region(i, design, sizes, pulls, rng) for i in range(design.regions)]
    channels, observations = zip(*regions, strict=True)
    parameters = [
        {"name": "lumi", "auxdata": [1], "sigmas": [0.017], "bounds": [[0.9, 1.1]], "inits": [1]}
    ]
    return {
        "version": "1.0.0",
        "channels": list(channels),
        "observations": list(observations),
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": parameters}}],
    }


def _region(index, design, sizes, pulls, rng):
    name, control = f"region{index}", index < design.regions / 2
    falling = np.exp(-np.linspace(0, rng.uniform(2, 4), design.bins))
    total = 10 ** (rng.uniform(2.3, 3.5) if control else rng.uniform(0.2, 1.3))
    shares = rng.dirichlet(np.ones(4)) + 3 * control * (np.arange(4) == index % 3)
    poisson = rng.random() < design.poisson_share
    samples, expected = [], 0.0
    for k, (process, share) in enumerate(zip(BACKGROUNDS, shares / shares.sum(), strict=True)):
        nominal = total * share * falling * rng.uniform(0.7, 1.3, design.bins)
        errors = (nominal / np.sqrt(np.maximum(1.0, 6 * nominal))).tolist()
        scale = ("lumi", "lumi") if process == "other" else (f"mu_{process}", "normfactor")
        modifiers = [_modifier(*scale, None)]
        if not poisson:
            modifiers.append(_modifier(f"staterror_{name}", "staterror", errors))
        elif k == shares.argmax():
            modifiers.append(_modifier(f"shape_{name}", "shapesys", errors))
        truth = nominal
        for i in np.flatnonzero(rng.random(len(sizes)) < 0.35):
            modifier, up = _variation(f"alpha_{i}", nominal, sizes[i] * (1 + (not control)), rng)
            modifiers.append(modifier)
            truth = truth * up ** pulls[i]
        samples.append({"name": process, "data": nominal.tolist(), "modifiers": modifiers})
        expected = expected + truth
    if not control:
        signal = np.linspace(0.5, 1.5, design.bins).tolist()
        strength = [_modifier("mu", "normfactor", None), _modifier("lumi", "lumi", None)]
        samples.append({"name": "signal", "data": signal, "modifiers": strength})
    observed = {"name": name, "data": rng.poisson(expected).tolist()}
    return {"name": name, "samples": samples}, observed


def _variation(name, nominal, size, rng):
    """A modifier, and the factor that it applies at +1σ."""
    effect = np.clip(size * rng.normal(), -0.5, 0.5)
    opposite = rng.choice([-1.0, -0.6, -1.4, 0.0, 0.5], p=[0.5, 0.15, 0.15, 0.1, 0.1])
    if len(nominal) == 1 or rng.random() < 0.5:
        up, down = np.exp(effect), np.exp(opposite * effect)
        return _modifier(name, "normsys", {"hi": up, "lo": down}), up
    tilt = 0.5 * effect * (np.linspace(-1, 1, len(nominal)) + rng.normal(0, 0.3, len(nominal)))
    up, down = np.exp(tilt), np.exp(opposite * tilt)
    shapes = {"hi_data": (nominal * up).tolist(), "lo_data": (nominal * down).tolist()}
    return _modifier(name, "histosys", shapes), up


def _modifier(name, kind, data):
    return {"name": name, "type": kind, "data": data}
