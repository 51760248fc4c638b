"""The paper's figures 8 and 9, which show the detector and the likelihood, not the flow."""

import numpy as np
from scipy.stats import binned_statistic_2d

from nfconstraint.neutrino.near import NearDetector
from nfconstraint.neutrino.plotting import Figure, new_figure

MOMENTA, COSINES = np.linspace(0.1, 2.5, 17), np.linspace(0.5, 1, 11)
# A cell's resolution is not shown with fewer events than this.
MIN_EVENTS = 20
SCAN_SIGMAS = 4


def resolution(near: NearDetector) -> Figure:
    """The RMS of reconstructed less true kinematics, as measured on the simulated events."""
    events = near.simulation
    p, cos = events["p_mu"], events["cos_theta_mu"]
    errors = {
        "Muon momentum resolution (%)": 100 * (events["p_reco"] / p - 1),
        "Muon cos θ resolution": events["cos_reco"] - cos,
    }
    figure = new_figure(9, 3.4)
    for axes, (title, error) in zip(figure.subplots(1, 2), errors.items(), strict=True):
        squares, counts = (
            binned_statistic_2d(cos, p, error**2, statistic, (COSINES, MOMENTA)).statistic
            for statistic in ("mean", "count")
        )
        rms = np.ma.masked_where(counts < MIN_EVENTS, np.sqrt(squares))
        figure.colorbar(axes.pcolormesh(MOMENTA, COSINES, rms))
        axes.set(title=title, xlabel="True muon momentum (GeV)", ylabel="True cos θ")
    return figure


def dial_response(near: NearDetector) -> Figure:
    """Event weights against one dial, and -ln L along it with the rest at their best fit."""
    dials = {dial.name: dial for dial in near.systematics.dials}
    dial = dials.get("Emiss", near.systematics.dials[0])
    figure = new_figure(9, 3.4)
    weights, scan = figure.subplots(1, 2)

    values = np.linspace(dial.lower, dial.upper, 101)
    for kinematics in np.linspace(dial.high, dial.low, 5):
        label = f"{dial.column} = {kinematics:.3g}"
        weights.plot(values, dial.weight(kinematics, values), label=label)
    weights.set(xlabel=dial.name, ylabel="Event weight")
    weights.legend(frameon=False, fontsize="small")

    best_fit, covariance = near.fit()
    place = near.names.index(dial.name)
    best, sigma = best_fit[place], np.linalg.inv(covariance)[place, place] ** -0.5
    reach = max(SCAN_SIGMAS * sigma, 1.2 * abs(best - 1))
    values = np.linspace(max(best - reach, dial.lower), min(best + reach, dial.upper), 201)
    points = np.tile(best_fit, (len(values), 1))
    points[:, place] = values
    rise = near.nll(points) - near.nll(best_fit)
    scan.plot(values, rise, color="black", label="Likelihood")
    scan.plot(values, ((values - best) / sigma) ** 2 / 2, "C3--", label="Parabola")
    for sigmas, label in ((1, "±1σ and ±2σ"), (2, "")):
        inside = values[rise <= sigmas**2 / 2]
        scan.axvspan(inside[0], inside[-1], color="C2", alpha=0.15, linewidth=0, label=label)
    scan.axvline(best, color="C1", linestyle="--", label="Best fit")
    scan.axvline(1, color="C1", linestyle=":", label="Prior")
    scan.set(xlabel=dial.name, ylabel="-Δ ln L, other parameters fixed", ylim=(0, None))
    scan.legend(fontsize="small", loc="upper center")
    return figure
