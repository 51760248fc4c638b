"""The stages of a run. Each goes on from what the run folder holds."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import nfconstraint
from nfconstraint.assembly import assemble
from nfconstraint.document import About
from nfconstraint.errors import InputError
from nfconstraint.flow import Flow
from nfconstraint.model import Model
from nfconstraint.training.calling.workers import Workers
from nfconstraint.training.draws import as_batch, as_rows
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.learning.fitting import Fitting
from nfconstraint.training.method import Method
from nfconstraint.training.progress import Display
from nfconstraint.training.proposals import Kind
from nfconstraint.training.records.manifest import Manifest, Settings
from nfconstraint.training.records.run_folder import STATE, SURVEY, NoFolder
from nfconstraint.training.rows import Rows, Stage, count_calls, failed, final, unknown
from nfconstraint.training.search.curvature import Peak
from nfconstraint.training.search.survey import Survey
from nfconstraint.training.target import Target
from nfconstraint.training.trainer import Trainer
from nfconstraint.training.validation import check_peak, validate

MIN_TRAINING_CALLS, MIN_VALIDATION_CALLS = 300, 300
VALIDATION_SHARES = (0.75, 0.15, 0.1, 0.0)
SAVE_SECONDS = 5.0
STATE_LAYOUT = 3
"""Raise this when the optimiser's saved arrays, or a blueprint's sizes, change."""


class Run:
    def __init__(
        self,
        folder: NoFolder,
        workers: Workers,
        settings: Settings,
        method: Method,
        device: Any,
        display: Display,
    ) -> None:
        self._folder, self._workers, self._settings = folder, workers, settings
        self._method, self._device, self._display = method, device, display
        self._began = self._saved = time.monotonic()
        self._rng = np.random.default_rng(settings.seed)
        self._reserved = int(np.clip(0.08 * settings.max_calls, MIN_VALIDATION_CALLS, 8000))
        self._manifest = folder.manifest or Manifest.first(workers.likelihood, settings)
        # What the folder held at the beginning, by stage.
        self._calls, self._failures = np.zeros((2, len(Stage)), int)
        for rows in folder.rows():
            for stage in Stage:
                own = final(rows[rows["stage"] == stage])
                self._calls[stage] += count_calls(own)
                self._failures[stage] += failed(own).sum()
        workers.calls, workers.dispatcher.record = int(self._calls.sum()), folder.record

    def complete(self, target: Target | None) -> Flow:
        """Without a `target`, no calls are made."""
        folder, settings = self._folder, self._settings
        survey = Survey.from_arrays(stored) if (stored := folder.load(SURVEY)) else None
        outdated = bool(survey and target and not survey.is_of(target))
        result = folder.result()
        if self._manifest.settings != settings or outdated:
            self._manifest = self._manifest.following(settings, finished=result is not None)
        elif result:
            return result
        self._begin(self._spending(target))
        if target and (outdated or not survey):
            survey = self._survey(target, survey)
        if not survey:
            raise InputError(f"{folder.path} has lost its {SURVEY}, which train can make again")
        if earlier := int(self._calls.sum()):  # the seed alone would draw the same points again
            self._rng = np.random.default_rng([settings.seed, self._fit, earlier])
        if not self._spending(target):
            self._workers.budget = self._workers.calls
        flow = self._validated(self._trained(survey))
        folder.finish(flow)
        return flow

    @property
    def _fit(self) -> int:
        return self._manifest.fit

    def _spending(self, target: Target | None) -> bool:
        return target is not None and self._settings.max_calls > self._manifest.finished_budget

    def _stored(self, stage: Stage) -> Iterator[Rows]:
        return map(self._manifest.uses, self._folder.rows(stage))

    def _count(self, stage: Stage) -> int:
        return sum(map(len, self._stored(stage)))

    def _begin(self, spending: bool) -> None:
        """A fit that could never be validated must not displace the one under way."""
        folder, workers = self._folder, self._workers
        going_on = not folder.manifest or self._fit == folder.manifest.fit
        fresh_draws = spending and (going_on or workers.calls_left >= MIN_VALIDATION_CALLS)
        if not fresh_draws and self._count(Stage.VALIDATION) < MIN_VALIDATION_CALLS / 2:
            raise InputError(
                f"the run in {folder.path} is not finished after {workers.calls:,} calls, or was "
                "finished before the likelihood's NaN was mended: go on with train, and a "
                "max_calls that leaves room for more"
            )
        folder.begin(self._manifest)
        for rows in folder.rows():
            workers.faults.count(rows)

    def _earlier(self, stage: Stage) -> Iterator[Rows]:
        # Many failures mean a fault that stopped the run, and that may have been mended since.
        mended = self._failures[stage] > 0.1 * self._calls[stage]
        for rows in self._folder.rows(stage):
            yield final(rows[~failed(rows)] if mended else rows)

    def _survey(self, target: Target, before: Survey | None) -> Survey:
        self._display.stage("Finding the best fit")
        with self._workers.replaying(Stage.SURVEY, self._earlier(Stage.SURVEY)):
            survey = Survey.make(target, self._workers, self._rng)
        if before and (peak := survey.peak_beyond(before, self._workers)):
            self._draw_anew(peak)
        self._folder.save(SURVEY, survey.arrays())
        return survey

    def _draw_anew(self, peak: Peak) -> None:
        """Stored draws would neither teach the model a new peak, nor show that it is wrong."""
        workers = self._workers
        if workers.calls_left - self._reserved < MIN_TRAINING_CALLS:
            raise InputError(
                f"the run's {workers.calls:,} calls knew nothing of the peak at "
                f"{workers.likelihood.describe(peak.point)}, so training must begin again: raise "
                "max_calls by as many as a new run would need"
            )
        self._manifest = self._manifest.drawing_anew()
        self._folder.begin(self._manifest)

    def _training_calls(self) -> int:
        calls = self._count(Stage.TRAINING) + max(0, self._workers.calls_left - self._reserved)
        if calls < MIN_TRAINING_CALLS:
            raise self._workers.out_of_calls()
        return calls

    def _first_data(self, peak: Peak) -> tuple[Rows, int]:
        """Its rows if they are still to be stored, and the calls for training with them."""
        workers, parts = self._workers, [self._workers.rows()]
        with workers.replaying(Stage.FIRST_DATA, self._earlier(Stage.FIRST_DATA)):
            calls, rng = self._training_calls(), np.random.default_rng([self._settings.seed, 0])
            for batch in self._method.first_batches(workers, peak, calls, rng):
                rows = as_rows(batch, workers.layout, Stage.TRAINING, self._fit)
                parts.append(rows[~np.isnan(batch.log_likelihood)])
        self._folder.record(rows := np.concatenate(parts), {})
        return rows, len(rows) + max(0, workers.calls_left - self._reserved)

    def _trained(self, survey: Survey) -> Fitting:
        workers, folder = self._workers, self._folder
        family = self._method.family(survey.peaks, survey.nonlinear, survey.rest_is_plain(workers))
        self._display.stage("Training")
        earlier = self._stored(Stage.TRAINING)
        if self._count(Stage.TRAINING):
            calls = self._training_calls()
        else:
            first, calls = self._first_data(survey.peaks[0])
            earlier = iter([first])
        state = self._own_state()
        calls = int(state["run.calls"]) if state else calls
        gradients = workers.likelihood.has_gradient
        fitting = self._method.fitting(family, calls, gradients, self._rng, self._device)
        if state:
            fitting.restore(state)
        trainer = Trainer(fitting, workers, self._rng, self._fit)
        for rows in earlier:
            trainer.recall(rows)

        def after_steps() -> None:
            self._display.training(fitting.step / fitting.schedule.steps, fitting.running_ress)
            if folder.path and (fitting.done or time.monotonic() > self._saved + SAVE_SECONDS):
                folder.save(STATE, fitting.state() | self._stamp() | {"run.calls": np.array(calls)})
                self._saved = time.monotonic()

        trainer.run(after_steps)
        return fitting

    def _stamp(self) -> Columns:
        release = np.frombuffer(nfconstraint.__version__.encode(), np.uint8)
        numbers = {"run.fit": np.array(self._fit), "run.layout": np.array(STATE_LAYOUT)}
        return numbers | {"run.release": release}

    def _own_state(self) -> Columns | None:
        """Another release's optimiser may differ. Its steps are taken again, at no calls."""
        state, stamp = self._folder.load(STATE) or {}, self._stamp()
        own = all(name in state and np.array_equal(state[name], stamp[name]) for name in stamp)
        return state if own else None

    def _validated(self, fitting: Fitting) -> Flow:
        workers, family = self._workers, fitting.family
        self._display.stage("Validating")
        model = assemble(workers.parameters, *family.stored(fitting.best.variables))
        rows = self._validation_rows(fitting, model)
        batch = as_batch(rows)
        check_peak(workers.likelihood, batch, family.peaks[0])
        with np.errstate(all="ignore"):  # stored draws may be those of an earlier model
            batch = batch._replace(log_checkpoint=model.density.log_prob(batch.points))
        provenance = self._provenance(fitting)
        if failures := workers.faults.provenance():
            mass = float(unknown(rows)[rows["kind"] == Kind.PLAIN].mean())
            provenance["failures"] = failures | {"mass": mass}
            workers.faults.warn(mass)
        history = {"history": fitting.ress_history.points()}
        validation = validate(model, batch, family.peaks).model_copy(update=history)
        about = About(validation=validation, provenance=provenance)
        return Flow(replace(model, about=about))

    def _validation_rows(self, fitting: Fitting, model: Model) -> Rows:
        """Fresh draws as far as the budget goes, and then the latest stored ones."""
        workers = self._workers
        # A run that stopped early should not spend most of its calls here.
        spent = workers.calls - int(self._calls[Stage.VALIDATION])
        wanted, kept = min(self._reserved, max(1500, spent // 4)), workers.rows()
        for rows in self._stored(Stage.VALIDATION):
            kept = np.concatenate([kept, rows])[-wanted:]
        missing = min(workers.calls_left, wanted - int(np.sum(kept["fit"] == self._fit)))
        parts, proposal = [kept], fitting.proposal(model.density, VALIDATION_SHARES)
        shares = np.array_split(np.arange(missing), max(missing // 500, 1)) if missing > 0 else []
        seeds = self._rng.integers(2**63, size=len(shares)).tolist()
        for share, seed in zip(shares, seeds, strict=True):
            workers.draw(proposal, len(share), seed, Stage.VALIDATION, self._fit)
        while workers.dispatcher.outstanding:
            parts.append(workers.receive(block=True)[0])
        return np.concatenate(parts)[-wanted:]

    def _provenance(self, fitting: Fitting) -> dict[str, Any]:
        workers, family = self._workers, fitting.family
        return {
            "steps": fitting.step,
            "peaks": len(family.peaks),
            "nonlinear": [workers.parameters.names[i] for i in family.nonlinear],
            **self._settings.method,
            "nfconstraint": nfconstraint.__version__,
            "calls": workers.calls,
            "gradients": workers.likelihood.has_gradient,
            "seed": self._settings.seed,
            "workers": workers.dispatcher.pool.count,
            "device": self._device.platform,
            "seconds": round(time.monotonic() - self._began, 1),
            **({"fit": self._fit} if self._folder.path else {}),
        }
