"""The tables of fidelity and of speed, each with our lead over the best peer."""

import time
import timeit

import numpy as np

from peers.problem import CHUNK

ROUNDS = 5
POINTS = 200


def show(header, rows):
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|")


def figure(x):
    return np.format_float_positional(x, precision=3, fractional=False, trim="-")


def variance(run):
    return 1 / run["ress"] - 1


def fidelity(ours, peers, gaussian):
    """`ours` are runs by name, and `peers` a run at equal calls and a longer one by name."""
    first = next(iter(ours.values()))

    def row(name, run):
        return [
            name,
            f"{run['calls']:,}" + " (out of time)" * run["out_of_time"],
            figure(100 * run["ress"]) + "%",
            figure(variance(run)),
            f"{np.exp(run['log_integral'] - first['log_integral']):.2f}",
        ]

    rows = [row(name, run) for name, run in (ours | {"Post-fit Gaussian": gaussian}).items()]
    rows += [row(name, runs[turn]) for turn in (0, 1) for name, runs in peers.items()]
    show(["Method", "Calls", "rESS", "1/rESS − 1", "Mean L/q, over ours"], rows)
    lead = min(variance(equal) for equal, _ in peers.values()) / variance(first)
    runs = [run for pair in peers.values() for run in pair]
    level = [run["calls"] for run in runs if run["ress"] >= first["ress"]]
    print(f"\nAt equal calls, the best peer's variance is {figure(lead)} times ours.")
    print(
        f"A peer reaches our rESS in {min(level):,} calls." if level else "None reaches our rESS."
    )


def microseconds(densities, points):
    """Of CPU for each item, the best of several rounds in which all take turns."""

    def jobs(density):
        # Different points, since a minimiser's cost function may remember its last one.
        return [
            (lambda: [density.value(x) for x in points[:POINTS]], POINTS),
            (lambda: [density.value_and_gradient(x) for x in points[:POINTS]], POINTS),
            (lambda: density.batch(points), CHUNK),
            (lambda: density.draws(0), CHUNK),
        ]

    def once(density):
        timer = {"timer": time.process_time, "number": 1}
        return [1e6 * timeit.timeit(job, **timer) / items for job, items in jobs(density)]

    rounds = [[once(density) for density in densities.values()] for _ in range(1 + ROUNDS)]
    return dict(zip(densities, np.min(rounds, axis=0), strict=True))


def speed(ours, peers, others, points, ress):
    """Each is a `Density` by name. The lead compares the fastest of `ours` and of `peers`.

    An effective draw takes 1/rESS draws. `ress` gives that for each name.
    """
    measured = microseconds(ours | others | peers, points)
    times = {name: [*row, row[-1] / ress[name]] for name, row in measured.items()}
    our_best, their_best = (np.min([times[n] for n in side], axis=0) for side in (ours, peers))
    times["Fastest peer's time over ours"] = their_best / our_best
    header = ["µs each", "One value", "With gradient", "Value in a batch", "Draw", "Effective draw"]
    show(header, [[name, *map(figure, row)] for name, row in times.items()])
