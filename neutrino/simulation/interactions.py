"""A simplified generator of muon-neutrino interactions on hydrocarbon, in all main channels.

Quasi-elastic scattering has its true cross section. The other channels have rates and shapes that
only resemble a real generator's. All conserve energy and momentum at the vertex.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation.derived import STANDARD, Recipes
from nfconstraint.neutrino.simulation.events import Events, concatenate
from nfconstraint.neutrino.simulation.final_state import describe
from nfconstraint.neutrino.simulation.flux import Flux
from nfconstraint.neutrino.simulation.hadrons import Products, leave_nucleus
from nfconstraint.neutrino.simulation.kinematics import (
    BINDING,
    MUON,
    NUCLEON,
    PION,
    Collision,
    Vertices,
    along_beam,
    bound_target,
)
from nfconstraint.neutrino.simulation.quasi_elastic import (
    BELOW_THRESHOLD,
    BLOCK,
    QuasiElastic,
    vertex_columns,
)
from nfconstraint.neutrino.simulation.t2k_like import t2k_like_flux

# In CH: six bound neutrons, six bound protons and a free one.
NUCLEONS, BOUND_OF_A_KIND = 13, 6
SPREAD = 0.1  # GeV, of each component of a nucleon's momentum
DELTA, DELTA_WIDTH = 1.232, 0.117
FIRST_NEUTRAL_MODE = 30


@dataclass(frozen=True)
class Channel:
    mode: int
    products: Products
    size: float
    """The cross section per nucleon, in 1e-38 cm², at high energy; per GeV if it `grows`."""
    threshold: float
    rise: float
    """The energy over which the cross section sets in."""
    masses: tuple[float, float]
    """The range of the hadrons' invariant mass."""
    q2_scale: float
    grows: bool = False

    def cross_section(self, energy: Floats, antineutrino: bool) -> Floats:
        above = np.maximum(energy - self.threshold, 0) ** 2
        rising = self.size * above / (above + self.rise**2) * (energy if self.grows else 1)
        share = 0.4 if self.grows else 0.15 + 0.8 * energy / (energy + 2.5)
        return rising * share if antineutrino else rising

    def vertices(
        self, count: int, spectrum: Flux, antineutrino: bool, rng: np.random.Generator
    ) -> Iterator[Vertices]:
        struck = self.products.nucleons
        lepton = MUON if self.mode < FIRST_NEUTRAL_MODE else 0.0
        while count:
            uniform = rng.random((6, BLOCK))
            energy = spectrum.quantile(uniform[0])
            target = bound_target(
                struck * NUCLEON, struck * BINDING, SPREAD * np.sqrt(struck), uniform[1:3]
            )
            w = self._masses(energy, lepton, uniform[3])
            collision = Collision(energy, target, struck * NUCLEON, lepton, w)
            scale = self.q2_scale * (energy if self.grows else 1) * (0.4 if antineutrino else 1)
            trials = collision.vertices(collision.draw_q2(scale, uniform[4])[0], uniform[5])
            kept = np.flatnonzero(collision.allowed)[:count]
            count -= len(kept)
            yield trials.take(kept)

    def _masses(self, energy: Floats, lepton: float, uniform: Floats) -> Floats:
        mass, (least, top) = self.products.nucleons * NUCLEON, self.masses
        most = np.clip(np.sqrt(mass * (mass + 2 * energy)) - lepton, least, top)
        if self.products.pions != 1:
            return least + (most - least) * uniform**1.5
        start, end = (np.arctan(2 * (w - DELTA) / DELTA_WIDTH) for w in (least, most))
        return DELTA + DELTA_WIDTH / 2 * np.tan(start + (end - start) * uniform)


ELASTIC, RESONANT, DEEP = (NUCLEON, NUCLEON), (NUCLEON + PION + 0.01, 1.7), (1.4, 8.0)
CHANNELS = (
    Channel(2, Products(2, 0), 0.10, 0.2, 0.3, (2 * NUCLEON + 0.02, 2 * NUCLEON + 0.4), 0.3),
    Channel(11, Products(1, 1), 0.68, 0.35, 0.55, RESONANT, 0.7),
    Channel(21, Products(1, 4), 0.62, 0.8, 2.4, DEEP, 0.5, grows=True),
    Channel(31, Products(1, 1, charged=0.42), 0.24, 0.3, 0.6, RESONANT, 0.7),
    Channel(41, Products(1, 4), 0.2, 0.7, 2.2, DEEP, 0.5, grows=True),
    Channel(51, Products(1, 0), 0.15, 0.08, 0.2, ELASTIC, 0.5),
)


def generate_interactions(
    count: int, seed: sampling.Seed = None, flux: Flux | None = None, antineutrino: bool = False
) -> Events:
    """Unweighted events in random order. Without a `flux`, it is T2K-like at the near detector."""
    count, rng = sampling.checked_count(count, "the number of events", 1), sampling.generator(seed)
    flux = flux or t2k_like_flux("nd280", "anumode" if antineutrino else "numode")
    targets = [(QuasiElastic(flux, antineutrino=antineutrino), BOUND_OF_A_KIND)]
    if antineutrino:
        targets.append(
            (QuasiElastic(flux, antineutrino=True, binding_energy=0, fermi_momentum=0), 1)
        )
    spectra = [flux.density * own.cross_section(flux.centres, antineutrino) for own in CHANNELS]
    rates = [generator.rate * nucleons / NUCLEONS for generator, nucleons in targets]
    rates += [float(own @ np.diff(flux.edges)) / flux.total for own in spectra]
    if not rates[0]:
        raise InputError(BELOW_THRESHOLD)
    counts = rng.multinomial(count, np.divide(rates, sum(rates))).tolist()

    parts = []
    for (generator, _), share in zip(targets, counts, strict=False):
        products = Products(1, 0, in_nucleus=bool(generator.fermi_momentum))
        for block in generator.vertices(share, rng):
            parts.append(_events(block, 1, products, antineutrino, rng))
    for channel, spectrum, share in zip(CHANNELS, spectra, counts[len(targets) :], strict=True):
        if share:
            for block in channel.vertices(share, Flux(flux.edges, spectrum), antineutrino, rng):
                parts.append(_events(block, channel.mode, channel.products, antineutrino, rng))
    events = concatenate(parts)
    parts.clear()
    return events.select(rng.permutation(count))


def _events(
    vertices: Vertices, mode: int, products: Products, antineutrino: bool, rng: np.random.Generator
) -> Events:
    sign, charged = -1 if antineutrino else 1, mode < FIRST_NEUTRAL_MODE
    pdg_lepton = sign * (13 if charged else 14)
    born, final = leave_nucleus(vertices, products, pdg_lepton, rng)
    neutrino = along_beam(vertices.energy)
    columns = describe(neutrino, final, born, 11 * NUCLEON)
    makers = vertex_columns(vertices, sign * mode, pdg_lepton, sign * 14)
    columns |= {name: make() for name, make in makers.items()}
    return Events(Recipes(columns).evaluate(STANDARD, columns.__getitem__))
