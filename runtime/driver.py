"""The training loop: gather a batch, assign credit, update, publish the weights."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from math import isfinite
from time import perf_counter
from typing import Any, TypeVar

from rollhouse.event_log import EventLog
from rollhouse.events import Ended, Outcome
from runtime.credit.batch import Assignment
from runtime.credit.clip_control import ClipController
from runtime.credit.settings import CreditSettings
from runtime.loop.checkpointer import Checkpointer
from runtime.loop.collector import Collector
from runtime.loop.control import Control, Halt
from runtime.loop.faults import FaultWatch
from runtime.loop.held_out import HeldOut
from runtime.loop.mixer.mixer import Batch, SampleMixer
from runtime.loop.pauses import EnginePauses
from runtime.loop.sample_replay import SampleReplay
from runtime.loop.step_report import StepReporter
from runtime.loop.turns import loading_turn, trainer_on_devices
from runtime.loop.workers import Workers
from runtime.rollout.archive import StepArchive
from runtime.rollout.check.run import check_run, report_at_launch
from runtime.rollout.objectives.documents import with_documents_cut
from runtime.spec import RunSpec, parse_spec
from runtime.storage.checkpoints import CheckpointStore
from runtime.storage.resuming import Choice, Start
from runtime.tasks.fitting import without_overlong
from runtime.tasks.task import TaskSet
from runtime.telemetry.desired import Controls
from runtime.telemetry.reporting import PROGRESS_SECONDS, PhaseReporter
from runtime.training.protocol import UpdateResult, UpdateSettings
from runtime.training.schedule import share_of_rate
from runtime.training.step import TrainingStep

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Gathered:
    """A batch that has something to train on, with the one revision of the controls under which it was made."""

    batch: Batch
    revision: int
    controls: Controls
    agent_metrics: dict[str, float]


class Driver:
    """Runs one attempt of a training run. It handles only metadata: tokens and weights stay with the workers."""

    def __init__(
        self,
        spec: RunSpec,
        tasks: Mapping[str, TaskSet],
        workers: Workers,
        store: CheckpointStore,
        archive: StepArchive,
        control: Control,
        log: EventLog,
        start_replay_url: str | None = None,
    ) -> None:
        self._spec = spec
        self._tasks = tasks
        self._workers = workers
        self._control = control
        self._log = log
        self._phase = PhaseReporter(log)
        self._pauses = EnginePauses(workers)
        self._clip = ClipController()
        self._replay = SampleReplay(spec, workers.rollouts, archive.replay_url, start_replay_url)
        self._faults = FaultWatch(spec.sampling.max_invalid_rate, log)
        self._checkpointer = Checkpointer(spec, store, workers.trainer, log, lambda: control.superseded)
        self._report = StepReporter(spec, workers, archive, log)
        # The steps that are done, which is also the version of the weights.
        self._step = 0

    async def run(self, start: Start) -> Ended:
        """Trains from `start` until the run finishes or is halted, saves a checkpoint, and returns how it ended."""
        await self._set_up()
        self._phase("Starting", "looking for a checkpoint")
        choice = await self._control.haltable(self._checkpointer.choose(start))
        async with self._checkpointer.saving():
            await self._restore(choice)
            ending = await self._train_until_halted()
            await self._save_checkpoint(is_last=True)
        return ending

    async def _train_until_halted(self) -> Ended:
        try:
            return Ended(outcome=Outcome.FINISHED, reason=await self._train())
        except Halt as halt:
            return Ended(outcome=halt.outcome, reason=halt.reason)
        finally:
            self._pauses.close()
            await self._collector.drop_all()

    async def _train(self) -> str:
        """Makes steps, with evaluations and checkpoints between them, and returns why the run is finished."""
        spec = self._spec
        checkpoint_is_due = False
        while self._step < spec.steps:
            await self._evaluate(only_due=True)
            if self._held_out.target_reached:
                break
            # A checkpoint follows the evaluation, so that it has the score. It waits while updates are being skipped.
            if checkpoint_is_due and not self._faults.skipped_updates:
                await self._save_checkpoint()
                checkpoint_is_due = False
            await self._make_step()
            if self._step % spec.checkpoint.every == 0:
                checkpoint_is_due = True

        if self._step >= spec.steps:
            await self._collector.drop_all()
            await self._evaluate()
        if self._held_out.target_reached:
            return f"Reached the target score of {spec.evaluation.target:g} at step {self._step}."
        return f"Trained all {spec.steps} steps."

    async def _make_step(self) -> None:
        """Makes one training step. The batch's payloads are freed when this returns."""
        started = perf_counter()

        # Sample a batch.
        gathered = await self._gather()
        batch = gathered.batch
        sampled = perf_counter()

        # Turn its rewards into token advantages.
        assignment = Assignment(batch.shaped, gathered.controls.penalties, CreditSettings.of(self._spec))
        metrics = gathered.agent_metrics | self._report.measure(self._step, self._mixer, batch, assignment)

        # Update the weights. Meanwhile the engine samples ahead, or lends its devices to the trainer.
        if self._spec.sampling.placement == "separate":
            self._collector.sample_ahead()
        else:
            await self._pauses.pause()
        settings = self._update_settings(gathered.controls)
        async with trainer_on_devices(self._spec, self._workers.trainer):
            update = await self._update(assignment, settings)
        metrics |= update.metrics | self._settings_metrics(settings)
        if not update.is_skipped:
            self._clip.follow(update.entropy, gathered.controls.clip)
        self._step += 1
        trained = perf_counter()

        # Send the new weights to the engine.
        self._collector.hold()
        self._replay.weights_change()
        await self._pauses.publish(self._step, has_changed=not update.is_skipped)
        published = perf_counter()

        metrics |= {
            "timing_s/outer_gen": sampled - started,
            "timing_s/trainer_ops": trained - sampled,
            "timing_s/update_weights": published - trained,
            "timing_s/step": published - started,
        }
        await self._checkpointer.check()
        await self._report.trained(self._step, gathered.revision, batch, assignment, update, metrics)
        self._faults.check_update(update.is_skipped)

    async def _gather(self) -> _Gathered:
        """Samples until a batch has something to train on, and halts the run if none does."""
        tries = self._spec.sampling.max_empty_budgets
        problem = f"{tries} sampling budgets in a row gave nothing to train on."
        for _ in range(tries):
            revision, controls = self._control.current()
            batch = await self._sampling(self._collector.gather(controls, self._step))
            agent_metrics = self._report.sampled(self._step + 1, batch)
            self._faults.check(batch.judged, self._step + 1)
            if batch.groups:
                return _Gathered(batch, revision, controls, agent_metrics)
            if self._spec.sampling.mix == "strict":
                problem = "The mix is strict, so the batch cannot be short."
                break
            logger.warning("Nothing to train on within the sampling budget. %s", batch.explain_shortfall())

        # A policy that has solved every task leaves nothing to train on too.
        if self._spec.evaluation.target is not None:
            await self._evaluate()
            if self._held_out.target_reached:
                raise Halt(Outcome.FINISHED, f"Reached the target score at step {self._step}.")
        raise Halt(
            Outcome.PAUSED,
            f"{problem} {batch.explain_shortfall()} "
            "All-pass tasks are too easy; all-fail tasks are too hard, or their answers do not match the replies.",
        )

    def _update_settings(self, controls: Controls) -> UpdateSettings:
        return UpdateSettings(
            lr=controls.lr * share_of_rate(self._spec.optimizer, self._step, self._spec.steps),
            clip=self._clip.bounds(controls.clip),
            kl_coef=controls.kl_coef,
            entropy_coef=controls.entropy_coef,
        )

    def _settings_metrics(self, used: UpdateSettings) -> dict[str, float]:
        metrics = {"actor/kl_coef": used.kl_coef, "actor/entropy_coef": used.entropy_coef}
        return metrics | (self._clip.metrics(used.clip) if self._spec.algorithm.loss_class.takes_clip else {})

    async def _update(self, assignment: Assignment, settings: UpdateSettings) -> UpdateResult:
        """Has the trainer make the step's updates, and reports its progress. A halt waits for them to end."""
        trainer = self._workers.trainer
        step = TrainingStep(trainer, self._spec, assignment, self._step, settings)
        updating = asyncio.create_task(step.run())
        while not updating.done():
            done, total = await trainer.progress()
            detail = ", ".join(filter(None, [f"step {self._step + 1}", step.activity]))
            self._phase("Training", detail, done, total or None, "micro-batches")
            await asyncio.wait([updating], timeout=PROGRESS_SECONDS)
        update = updating.result()
        if not update.is_skipped and not isfinite(update.gradient_norm):
            # A Halt would save these ruined weights in a checkpoint, so the attempt fails instead.
            raise RuntimeError("The trainer applied a non-finite gradient. Its weights were not published or saved.")
        return update

    async def _evaluate(self, only_due: bool = False) -> None:
        """Scores the held-out tasks, unless these weights have a score already."""
        if self._held_out.lacks(self._step, only_due):
            metrics = await self._sampling(self._held_out.evaluate(self._step, only_due))
            self._report.evaluated(self._step, metrics)

    async def _sampling(self, work: Coroutine[Any, Any, T]) -> T:
        """Awaits work that needs the engine. An operator may halt it."""
        return await self._workers.catching_up_during(self._control.haltable(work), self._step)

    async def _set_up(self) -> None:
        """Starts the rollout hosts, checks the tasks and rewards, and makes the parts that need those tasks."""
        spec = self._spec
        rollouts = self._workers.rollouts
        haltable = self._control.haltable

        self._phase("Starting", "loading the tools and graders")
        await haltable(rollouts.start())
        self._phase("Starting", "measuring the prompts")
        given = await haltable(with_documents_cut(spec, self._tasks, rollouts.cut_documents))
        tasks = await haltable(without_overlong(given, rollouts.overlong_prompts, spec.sampling))
        self._phase("Starting", "checking the rewards")
        findings = await haltable(check_run(spec, given, tasks, rollouts, is_launch=True))
        report_at_launch(findings, self._log)

        training_tasks = {name: task_set.train for name, task_set in tasks.items()}
        self._mixer = SampleMixer(spec, training_tasks, self._pauses.active_seconds)
        self._collector = Collector(self._mixer, self._workers, self._replay, self._phase, self._log)
        self._held_out = HeldOut(spec, tasks, rollouts, self._faults, self._phase)
        self._phase("Starting", "waiting for the inference engine")
        self._mixer.admission.capacity = await haltable(self._workers.engine.capacity())

    async def _restore(self, choice: Choice) -> None:
        """Goes back to the checkpoint that was chosen, if there is one."""
        async with loading_turn(self._spec, self._workers) if choice.manifest else nullcontext():
            await self._checkpointer.restore(choice)
        if manifest := choice.manifest:
            self._step = manifest.step
            state = manifest.components["driver"].state
            self._mixer.restore(manifest.components["mixer"].state)
            self._held_out.restore(state, parse_spec(manifest.spec))
            self._clip.restore(state.get("clip", {}))
            await self._workers.publish_weights(manifest.step)
            logger.info("Resumed from the checkpoint of step %d.", manifest.step)
        elif self._spec.model.expert_precision != "full" and not self._spec.lora.rank:
            # The trainer has rounded the experts already, on its devices. An engine may need many minutes for that.
            await self._workers.publish_weights(0)
        self._replay.start(self._step)
        self._report.started(self._step)

    async def _save_checkpoint(self, is_last: bool = False) -> None:
        """Saves a checkpoint, unless a newer attempt has taken the run over. Only the last is sure to be waited for."""
        if self._control.superseded:
            return
        self._phase("Saving", f"checkpoint of step {self._step}")
        states = {
            "mixer": self._mixer.state(),
            "driver": {"step": self._step, "clip": self._clip.state(), **self._held_out.state()},
        }
        await self._checkpointer.save(self._step, states, self._report.metrics, is_last)
        await self._replay.checkpoint(self._mixer, self._step)
