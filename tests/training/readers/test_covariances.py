import re
from pathlib import Path

import numpy as np
import pytest
from models import random_flow
from numpy.testing import assert_allclose
from scipy import stats

from nfconstraint import Flow, InputError
from nfconstraint.training import Target
from nfconstraint.training.covariances import read_prior, started_at
from nfconstraint.training.readers import read, read_chain, read_covariance

NAMES, MEAN = ("a b", "sigma", "θ"), [1, 2, 3]
COVARIANCE = np.array([[4, 1, 0], [1, 1, -0.25], [0, -0.25, 0.25]])
LAYOUTS = {
    "columns": "name,central,a b,sigma,θ\na b,1,4,1,0\nsigma,2,1,1,-.25\nθ,3,0,-.25,.25\n",
    "rows": ",a b,sigma,θ\na b,4,1,0\nsigma,1,1,-.25\nθ,0,-.25,.25\nbest fit,1,2,3\n",
    "reordered": "θ,Sigma,a b,mean,name,remark\n0,1,4,1,a b,x\n"
    "-.25,1,1,2,sigma,y\n.25,-.25,0,3,θ,z",
    "spreadsheet": "\ufeffFit\r\n;value;a b;sigma;θ\r\na b;1;4;1;0\r\nsigma;2;1;1;-0,25\r\n"
    "θ;3;0;-0,25;0,25\r\n",
    "correlations": '# mean error "a b" sigma θ\n"a b" 1 2 1 .5 0\nsigma 2 1 .5 1 -.5\n'
    "θ 3 .5 0 -.5 1\n",
}


def text(content, **options):
    Path("m.txt").write_bytes(content.encode())
    return read("m.txt", **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_text_layouts_give_the_gaussian(layout):
    flow = text(LAYOUTS[layout])
    assert flow.names == NAMES
    expected = stats.multivariate_normal(MEAN, COVARIANCE).logpdf([0.5, 1, 2])
    assert_allclose(flow.log_prob([0.5, 1, 2]), expected)


def test_a_mistyped_matrix_is_not_taken_for_a_chain():
    with pytest.raises(InputError, match="not symmetric"):
        text("a b c\n4 1 0\n2 2 0\n0 0 1\n")


def test_bounds_and_fixed_parameters():
    flow = text("name,prior,min,max,a,b,c\na,1,0,,4,0,1\nb,5,,,0,0,0\nc,2,-inf,9,1,0,1\n")
    assert (flow.names, flow.mode.tolist()) == (("a", "c"), [1, 2])
    assert (flow.lower.tolist(), flow.upper.tolist()) == ([0, -np.inf], [np.inf, 9])
    assert "Left out, as their variance is zero: 'b'." in flow.provenance["notes"]


def test_central_values_are_never_made_up():
    np.savetxt("run.covmat", COVARIANCE, header="a mean c")
    with pytest.raises(InputError, match="no central values for 'a', 'mean', 'c'"):
        read("run.covmat")
    flow = read("run.covmat", central={"*": 1, "c": 5}, pick=["c", "a"], rename={"c": "z"})
    assert (flow.names, flow.mode.tolist()) == (("z", "a"), [5, 1])
    assert_allclose(flow.covariance, [[0.25, 0], [0, 4]])
    with pytest.raises(InputError, match="is a covariance and not a chain"):
        read_chain("run.covmat", central=0)


def test_npz_and_a_bare_matrix():
    np.savez("fit.npz", cov=COVARIANCE, best_fit=MEAN, names=NAMES, upper=[20, 20, np.inf])
    np.savetxt("m.txt", COVARIANCE)
    for flow in (read("fit.npz"), read("m.txt", names=NAMES, central=MEAN)):
        assert flow.names == NAMES
        assert_allclose(np.c_[flow.mode, flow.covariance], np.c_[MEAN, COVARIANCE])
    assert read("fit.npz").upper.tolist() == [20, 20, np.inf]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a b\n1 .5\n.4 1\n", "'a' with 'b' is 0.5 one way and 0.4 the other"),
        ("a b\n1 2\n2 1\n", "the parameters before 'b' leave it no variance"),
        ("a b\n1 0\n0 -1\n", "the variance of 'b' is not positive"),
        ("a b\n1 0\n0 nan\n", "line 3, column 2: 'nan' is not a finite number"),
        ("a b c\n1 0 0\n0 1 0\n", "it has 2 rows, and 3 columns"),
        ("a b c\n1\n0 1\n0 0 1\n", "must be written in full"),
        (",a,b\na,1,0\nc,0,1\n", "only the rows or only the columns have 'b', 'c'"),
        (",error,a,b\na,3,4,0\nb,1,0,1\n", "the errors disagree"),
        ("a b\n" + "1 2\n" * 50, "too many for a covariance"),
    ],
)
def test_a_bad_matrix_is_named(content, message):
    Path("m.txt").write_text(content)
    with pytest.raises(InputError, match=re.escape(message)):
        read_covariance("m.txt", central=0)


def test_a_start_is_matched_by_name():
    known = Flow.from_gaussian(MEAN, COVARIANCE, NAMES)
    target = Target(nll=sum, names=["θ", "a b"], start=[0, 0])
    started = started_at(target, known)
    assert (started.best_fit.tolist(), target.best_fit) == ([3, 1], None)
    assert_allclose(started.covariance, [[0.25, 0], [0, 4]])
    partly = started_at(Target(nll=sum, names=["x", "θ"], start=[7, 0]), known)
    assert (partly.start.tolist(), partly.covariance) == ([[7, 3]], None)
    with pytest.raises(InputError, match="none of the likelihood's 'x'"):
        started_at(Target(nll=sum, names=["x"], start=[0]), known)
    with pytest.raises(InputError, match="outside the bounds of 'θ'"):
        started_at(Target(nll=sum, names=["θ"], start=[0], upper=1), known)


def test_a_prior_keeps_its_centre_beyond_a_bound_and_must_be_gaussian():
    prior = read_prior(Flow.from_gaussian(MEAN, COVARIANCE, NAMES, lower=1.5))
    assert_allclose(np.c_[prior.mean, prior.covariance], np.c_[MEAN, COVARIANCE], atol=1e-12)
    with pytest.raises(InputError, match="unknown parameters: 'sigma'; did you mean 'Sigma'"):
        read_prior(text(LAYOUTS["rows"]), ["a b", "Sigma", "θ"])
    with pytest.raises(InputError, match="must be Gaussian"):
        read_prior(random_flow())
