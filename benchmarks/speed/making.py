"""Training and the report, beside the likelihood calls that they make."""

from nfconstraint.report import validate
from speed import models
from speed.timing import duration, once, print_header, print_row


def train_and_validate(folder, size):
    likelihood = models.CountedLikelihood(size)
    target, path = likelihood.target, models.path(folder, size)

    def report():
        validate(path, target, workers=0, seed=0, progress=False).save(path.with_suffix(".html"))

    jobs = {
        "`train`, with gradients": lambda: models.fresh(target, size).save(path),
        "`validate`, and its page": report,
    }
    for name, job in jobs.items():
        likelihood.calls = likelihood.seconds = 0
        seconds = once(job)
        share = f"{likelihood.seconds / seconds:.0%}"
        print_row(name, str(size), f"{likelihood.calls:,}", duration(seconds), share)


def making(folder, sizes):
    """This leaves the models in the folder, for the other tables."""
    print_header("", "Parameters", "Calls", "Time", "Of that, in the likelihood")
    for size in sizes:
        train_and_validate(folder, size)
