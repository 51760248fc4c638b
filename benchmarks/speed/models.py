"""The models that are timed."""

import time
from functools import partial

from yardsticks import near_detector

from nfconstraint.training import Target, train

SEED = 7  # nothing was tuned on it
# The near detector's settings, and the calls to train on.
SIZES = {
    10: ({"flux": 6, "dials": 4}, 10_000),
    110: ({}, 10_000),
    711: ({"detector": 552, "dials": 59}, 50_000),
}


class CountedLikelihood:
    def __init__(self, size):
        source = near_detector.NearDetector(seed=SEED, **SIZES[size][0])
        self.calls = self.seconds = 0
        self.target = Target(
            nll=partial(self._timed, source.nll, 1),
            gradient=partial(self._timed, source.gradient, 0),
            names=source.names,
            vectorized=True,
            best_fit=source.best_fit,
            covariance=source.covariance,
        )

    def _timed(self, function, calls_each, points):
        start = time.process_time()
        values = function(points)
        self.seconds += time.process_time() - start
        self.calls += calls_each * len(points)
        return values


def fresh(likelihood, size):
    return train(likelihood, max_calls=SIZES[size][1], workers=0, seed=SEED, progress=False)


def path(folder, size):
    return folder / f"{size}.nfm"


def trained(folder, size):
    """The path of the model, which is trained unless the folder holds it."""
    if not (file := path(folder, size)).exists():
        fresh(CountedLikelihood(size).target, size).save(file)
    return file
