"""A compiled likelihood, fed over its standard input."""

import shutil
import subprocess

import numpy as np
import psutil
import pytest

from nfconstraint import InputError
from nfconstraint.training import Target
from nfconstraint.training.calling.pools import open_pool
from nfconstraint.training.calling.workers import Workers

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    double a, b;
    puts(strcmp(mode, "stray") ? "Loaded 1400 bins\n" : "1400");
    while (scanf("%lf %lf", &a, &b) == 2) {
        if (a == 13) { printf("12"); fflush(stdout); abort(); }
        if (a == 14) sleep(600);
        printf("%.17g", a * a + 4 * b * b);
        if (!strcmp(mode, "gradient")) printf(" %.17g %.17g", 2 * a, 8 * b);
        puts("");
        fflush(stdout);
    }
}
"""
POINTS = np.random.default_rng(0).normal(size=(20, 2)) * np.logspace(-9, 2, 20)[:, None]
HALF_CHI2 = POINTS**2 @ [0.5, 2.0]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path = tmp_path_factory.mktemp("program") / "near detector"
    subprocess.run(["cc", "-x", "c", "-", "-o", path], input=SOURCE, text=True, check=True)
    return path


def target_of(command, **options):
    return Target.from_program(command, returns="chi2", names=["a", "b"], start=[1, 1], **options)


def running(program):
    found = psutil.process_iter(["exe", "status"])
    return [p for p in found if p.info["exe"] == str(program) and p.info["status"] != "zombie"]


def test_values_and_gradients_keep_every_digit_and_the_log_passes_through(program, capsys):
    with open_pool(target_of([program, "gradient"], gradient=True), 0, 60) as (target, _):
        found = target.likelihood(POINTS, gradients=True)
        assert len(running(program)) == 1
    np.testing.assert_allclose(-found.log_likelihood, HALF_CHI2, rtol=1e-15)
    np.testing.assert_array_equal(found.gradient, -POINTS * [1, 4])
    assert capsys.readouterr().err == "Loaded 1400 bins\n"
    assert not running(program)


@pytest.mark.parametrize(("count", "fault"), [(0, "crash"), (1, "crash"), (1, "timeout")])
def test_a_program_that_dies_or_hangs_is_started_again(program, count, fault):
    with open_pool(target_of(program), count, 60) as (target, pool):
        workers = Workers(target.likelihood, pool, 1000, lambda _: None, 1.0 if count else None)
        points = np.insert(POINTS, 5, [13 if fault == "crash" else 14, 0], axis=0)
        np.testing.assert_allclose(np.delete(workers.cost(points), 5), HALF_CHI2, rtol=1e-15)
    assert workers.faults.provenance()[fault] == 1
    assert not psutil.wait_procs(running(program), timeout=20)[1]


@pytest.mark.parametrize(
    ("mode", "message"),
    [("stray", "answered 1400 and then 5 for one point"), ("gradient", "3 numbers, not 1")],
)
def test_output_that_could_be_misread_is_refused(program, mode, message):
    with pytest.raises(InputError, match=message):
        target_of([program, mode]).likelihood(np.ones((1, 2)))


def test_bad_commands(tmp_path):
    with pytest.raises(InputError, match=r"cannot run .*absent: No such file"):
        target_of(tmp_path / "absent").likelihood(POINTS)
    with pytest.raises(InputError, match="command is empty"):
        target_of([])
    with pytest.raises(InputError, match="returns must be"):
        Target.from_program("fit", returns="llh", names=["a"], start=[0])
