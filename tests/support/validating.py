"""A known likelihood, and ways to validate models against it quickly."""

import numpy as np
import pytest
from scipy import stats

from nfconstraint import Flow
from nfconstraint.report import study, validate
from nfconstraint.training import Target
from nfconstraint.training.chain import Chain

NAMES = ["a", "b", "c"]
COVARIANCE = 0.3 + 0.7 * np.eye(3)
TRUTH = stats.multivariate_normal(np.zeros(3), COVARIANCE)


@pytest.fixture(autouse=True)
def fewer_throws(monkeypatch):
    monkeypatch.setattr(study, "MOST_THROWS", 10_000)


def model(shift=0.0, scale=1.0, covariance=COVARIANCE, names=NAMES, **bounds):
    """The truth, with its second parameter shifted and scaled."""
    scales = np.array([1, scale, 1])
    return Flow.from_gaussian([0, shift, 0], covariance * np.outer(scales, scales), names, **bounds)


def target(log_likelihood=TRUTH.logpdf, names=NAMES, **options):
    options = {"start": np.zeros(len(names)), "vectorized": True} | options
    return Target(log_likelihood=log_likelihood, names=names, **options)


def chain(count=3000, seed=0, names=NAMES):
    return Chain.from_arrays(TRUTH.rvs(count, random_state=seed), names)


def checked(flow, likelihood=None, reference=None, prediction=(), **options):
    options = {"max_calls": 4000, "workers": 0, "progress": False} | options
    return validate(flow, likelihood, reference, prediction, **options)


def failed(report):
    return {check.name for check in report.checks if check.outcome == "fail"}
