"""CPU times, taken side by side."""

import itertools
import math
import os
import subprocess
import sys
import time
import timeit

ROUND_SECONDS, MOST_ROUNDS, ALL_SECONDS = 0.03, 9, 3.0


def once(function):
    return timeit.timeit(function, timer=time.process_time, number=1)


def calls_in_a_round(function, seconds):
    """A quick call is timed again first: after another's turn, the cache is cold."""
    if seconds < ROUND_SECONDS:
        seconds = min(once(function) for _ in range(3))
    return math.ceil(ROUND_SECONDS / max(seconds, 1e-6))


def race(*functions):
    """The seconds of a call to each: the best of several rounds, in which they take turns.

    The first call may compile, and counts only if it was too slow to repeat.
    """
    best = [once(function) for function in functions]
    if min(best) > 3 * ALL_SECONDS:
        return best
    best = [once(function) for function in functions]
    calls = [calls_in_a_round(*pair) for pair in zip(functions, best, strict=True)]
    for _ in range(min(MOST_ROUNDS, int(ALL_SECONDS / sum(best)))):
        for i, (function, number) in enumerate(zip(functions, calls, strict=True)):
            seconds = timeit.timeit(function, timer=time.process_time, number=number)
            best[i] = min(best[i], seconds / number)
    return best


def at_new_points(function, points):
    """`NFConstraint` remembers its last point, so timing one point again would time nothing."""
    cycle = itertools.cycle(points)
    return lambda: function(next(cycle))


def python(*arguments):
    """The CPU seconds and peak megabytes of a new Python."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def duration(seconds):
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{figure(seconds * factor)} {unit}"


def figure(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
