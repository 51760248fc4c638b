"""A simplified generator of charged-current quasi-elastic muon-neutrino events."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from nfconstraint import sampling
from nfconstraint.arrays import Array, Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation import llewellyn_smith
from nfconstraint.neutrino.simulation.columns import MUON_AND_ENERGY
from nfconstraint.neutrino.simulation.derived import Recipes
from nfconstraint.neutrino.simulation.events import Events, as_names, concatenate
from nfconstraint.neutrino.simulation.flux import Flux
from nfconstraint.neutrino.simulation.kinematics import (
    BINDING,
    MUON,
    NUCLEON,
    Collision,
    Vertices,
    bound_target,
    momentum,
)
from nfconstraint.neutrino.simulation.t2k_like import t2k_like_flux

REWEIGHTING = ("E_free", "Q2_free")
"""The columns that `axial_weights` needs."""
T2K_RANGE = (0.2, 3.0)
# Trials of this many stay in the processor's cache.
BLOCK = 2**14
# The random numbers of a trial: energy, the nucleon's two momenta, Q² and azimuth.
DIMENSIONS = 5
PAULI_EDGE = 0.03  # GeV
MIN_EFFICIENCY = 1e-3
BELOW_THRESHOLD = "nearly all of the flux is below the threshold for making a muon"
# The least and the most, in GeV. Anything else is a mistake of units.
SETTINGS = {"axial_mass": (0.3, 3), "binding_energy": (0, 0.1), "fermi_momentum": (0, 0.35)}


class QuasiElastic:
    """ν n → μ⁻ p, or ν̄ p → μ⁺ n, on a bound nucleon.

    The cross section is Llewellyn Smith's. The nucleon has Gaussian momenta with the mean square
    of a Fermi gas, and Pauli blocking has a soft edge, so the density of events is smooth. Without
    a `flux`, it is T2K-like at the far detector, unoscillated, from 0.2 to 3 GeV.
    """

    def __init__(
        self,
        flux: Flux | None = None,
        *,
        axial_mass: float = 1.03,
        binding_energy: float = BINDING,
        fermi_momentum: float = 0.22,
        antineutrino: bool = False,
        energy_range: tuple[float, float] | None = None,
    ) -> None:
        self.axial_mass, self.antineutrino = axial_mass, antineutrino
        self.binding_energy, self.fermi_momentum = binding_energy, fermi_momentum
        for name, (least, most) in SETTINGS.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise InputError(f"{name} must be from {least} to {most} GeV, not {value}")
        if flux is None:
            flux = t2k_like_flux("sk", "anumode" if antineutrino else "numode")
            energy_range = T2K_RANGE if energy_range is None else energy_range
        if not isinstance(flux, Flux):
            raise InputError(f"the flux must be a Flux(edges, density), not {type(flux).__name__}")
        self.flux = flux if energy_range is None else flux.between(*energy_range)
        self.energy_range = float(self.flux.edges[0]), float(self.flux.edges[-1])
        # Near the slope of the cross section in Q², so that few trials are wasted.
        self._q2_scale = axial_mass**2 * (0.25 if antineutrino else 0.7)

    def generate(
        self, count: int, seed: sampling.Seed = None, names: Iterable[str] = MUON_AND_ENERGY
    ) -> Events:
        """Unweighted events. With one seed, fewer events are the start of more."""
        return concatenate(self.chunks(count, seed, names))

    def chunks(
        self, count: int, seed: sampling.Seed = None, names: Iterable[str] = MUON_AND_ENERGY
    ) -> Iterator[Events]:
        """The events of `generate`, some thousands at a time."""
        count, names = sampling.checked_count(count, "the number of events", 1), as_names(names)
        blocks = self.vertices(count, sampling.generator(seed))
        return (Events(self._columns(block, names)) for block in blocks)

    def weighted(
        self, count: int, seed: sampling.Seed = None, names: Iterable[str] = MUON_AND_ENERGY
    ) -> Events:
        """Up to `count` evenly spread events, with weights that add up to 1.

        Their averages are far more precise than those of random events: use them for Asimov data.
        """
        count, names = sampling.checked_count(count, "the number of events", 1), as_names(names)
        events = concatenate(
            Events(self._columns(trials.take(weights.nonzero()[0]), names), weights[weights > 0])
            for trials, weights in self._even_trials(count, sampling.generator(seed))
        )
        if not len(events):
            raise InputError(BELOW_THRESHOLD)
        return events.with_weights(events.each_weight / events.total)

    @cached_property
    def rate(self) -> float:
        """The cross section per target nucleon, averaged over the flux, in 1e-38 cm²."""
        trials = self._even_trials(4 * BLOCK, np.random.default_rng(0))
        return float(np.mean([weights for _, weights in trials]))

    def axial_weights(self, events: Events, axial_mass: Array) -> Array:
        """The factor on each event's rate under another axial mass, which may be a JAX value.

        Several masses give a column each. The events need the columns `REWEIGHTING`.
        """
        if not all(name in events for name in REWEIGHTING):
            raise InputError("to reweight events, generate them with REWEIGHTING among the names")
        if not hasattr(axial_mass, "__array_namespace__"):
            axial_mass = np.asarray(axial_mass, float)
        energy, q2 = (events[name].reshape(-1, *[1] * axial_mass.ndim) for name in REWEIGHTING)
        terms = llewellyn_smith.axial_terms(energy, q2, self.antineutrino)
        nominal = llewellyn_smith.cross_section(terms, q2, self.axial_mass)
        return llewellyn_smith.cross_section(terms, q2, axial_mass) / nominal

    def vertices(self, count: int, rng: np.random.Generator) -> Iterator[Vertices]:
        """The four-momenta of `count` events, in blocks."""
        ceiling = self._ceiling()
        while count:
            trials, weights = self._trials(rng.random((DIMENSIONS, BLOCK)))
            if weights.mean() < MIN_EFFICIENCY * ceiling:
                raise InputError(BELOW_THRESHOLD)
            kept = np.flatnonzero(rng.random(BLOCK) * ceiling < weights)[:count]
            count -= len(kept)
            yield trials.take(kept)

    def _even_trials(
        self, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Vertices, Floats]]:
        from scipy.stats import qmc  # slow to import

        points = qmc.Sobol(DIMENSIONS, bits=52, seed=rng)
        for start in range(0, count, BLOCK):
            yield self._trials(points.random(BLOCK)[: count - start].T)

    def _trials(self, uniform: Floats) -> tuple[Vertices, Floats]:
        """Events whose weights average to the cross section."""
        spread = self.fermi_momentum / np.sqrt(5)
        target = bound_target(NUCLEON, self.binding_energy, spread, uniform[1:3])
        collision = Collision(self.flux.quantile(uniform[0]), target, NUCLEON, MUON, NUCLEON)
        q2, weights = self._weigh(collision, uniform[3])
        vertices = collision.vertices(q2, uniform[4])
        if self.fermi_momentum:
            weights *= expit((momentum(vertices.hadrons) - self.fermi_momentum) / PAULI_EDGE)
        return vertices, weights

    def _weigh(self, collision: Collision, uniform: Floats) -> tuple[Floats, Floats]:
        q2, width = collision.draw_q2(self._q2_scale, uniform)
        terms = llewellyn_smith.axial_terms(collision.free_energy, q2, self.antineutrino)
        rate = llewellyn_smith.cross_section(terms, q2, self.axial_mass)
        return q2, rate * width * collision.allowed

    def _ceiling(self) -> float:
        """The largest weight, with room for Fermi motion and for what the grid misses."""
        energies = np.geomspace(MUON, 2 * self.energy_range[1] + MUON, 100)[:, None]
        at_rest = np.array([NUCLEON, 0, 0, 0])
        collisions = Collision(energies, at_rest, NUCLEON, MUON, NUCLEON)
        return 1.02 * float(self._weigh(collisions, np.linspace(0, 1, 100) ** 2)[1].max())

    def _columns(self, vertices: Vertices, names: list[str]) -> dict[str, Any]:
        sign = -1 if self.antineutrino else 1
        makers = vertex_columns(vertices, sign, 13 * sign, 14 * sign)
        makers |= {"E_free": lambda: vertices.free_energy, "Q2_free": lambda: vertices.free_q2}
        return Recipes(makers).evaluate(names, lambda name: makers[name]())


def vertex_columns(
    vertices: Vertices, mode: int, pdg_lepton: int, pdg_nu: int
) -> dict[str, Callable[[], Any]]:
    """How to make the columns from which the lepton's other variables follow."""
    count = len(vertices.energy)
    return {
        "p_mu": lambda: momentum(vertices.lepton),
        "theta_mu": vertices.lepton_angle,
        "E_nu": lambda: vertices.energy,
        "mode": lambda: np.full(count, mode, np.int32),
        "pdg_lepton": lambda: np.full(count, pdg_lepton, np.int32),
        "pdg_nu": lambda: np.full(count, pdg_nu, np.int32),
    }
