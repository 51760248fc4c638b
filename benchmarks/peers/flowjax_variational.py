"""flowjax, fitted to the ATLAS likelihood and its gradient by variational inference."""

import json

import jax
import numpy as np
import optax
import pyhf
from flowjax.train import fit_to_key_based_loss
from flowjax.train.losses import ElboLoss
from yardsticks import ATLAS

from peers import coupling
from peers.density import Fitted

RATE, BATCH = 1e-3, 10


def traceable_log_likelihood(problem):
    pyhf.set_backend("jax")
    workspace = pyhf.Workspace(json.loads(ATLAS.read_text()))
    model = workspace.model(poi_name=None)
    data = np.array(workspace.data(model), float)
    return lambda z: model.logpdf(problem.best_fit + problem.factor @ z, data)[0]


def fit(problem, calls, _seconds):
    steps = calls // BATCH
    adam = optax.chain(
        optax.clip_by_global_norm(10.0), optax.adam(optax.cosine_decay_schedule(RATE, steps))
    )
    with jax.enable_x64():
        flow, _ = fit_to_key_based_loss(
            jax.random.key(1),
            coupling.untrained(problem.size),
            loss_fn=ElboLoss(traceable_log_likelihood(problem), BATCH, stick_the_landing=True),
            steps=steps,
            # A draw with a negative expected count gives NaN, and its step is skipped.
            optimizer=optax.apply_if_finite(adam, steps),
            show_progress=False,
        )
    return Fitted(coupling.weights_of(flow), steps * BATCH, False)


density = coupling.restored
