"""The training loop: sample a batch, assign credit, update, publish the weights."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from time import perf_counter

from runtime.archive import StepArchive, choose_for_keeping, index_of
from runtime.checkpointer import Checkpointer
from runtime.control import Control, Halt
from runtime.credit.batch import Assignment, Credit
from runtime.evaluation import evaluation_samples, roll_out_all, score
from runtime.faults import FaultWatch
from runtime.harness.metrics import report_agents
from runtime.mixer.mixer import Batch, SampleMixer
from runtime.mixer.reports import reporting
from runtime.porter.planning import plan_batch
from runtime.provenance import package_versions
from runtime.spec import RunSpec, parse_spec
from runtime.step_metrics import batch_metrics, penalty_metrics, rule_errors, sampling_metrics
from runtime.tasks.task import TaskSet
from runtime.telemetry.desired import Controls
from runtime.telemetry.events import Ended, ExpertLoad, Metrics, Outcome, RevisionApplied, Started, StepStored
from runtime.telemetry.experts import expert_metrics
from runtime.telemetry.log import EventLog
from runtime.telemetry.reporting import PROGRESS_SECONDS, PhaseReporter
from runtime.training.checkpoints import CheckpointStore
from runtime.trajectory import Group
from runtime.workers import Workers

logger = logging.getLogger(__name__)
MAX_SKIPPED_UPDATES = 3


@dataclass
class Progress:
    """The driver's own part of a checkpoint."""

    step: int = 0
    evaluated_step: int | None = None
    scores: dict[str, float] = field(default_factory=dict)


class Driver:
    def __init__(
        self,
        spec: RunSpec,
        tasks: Mapping[str, TaskSet],
        workers: Workers,
        store: CheckpointStore,
        archive: StepArchive,
        control: Control,
        log: EventLog,
    ) -> None:
        self._spec, self._workers, self._control, self._log = spec, workers, control, log
        self._mixer = SampleMixer(spec, {name: task_set.train for name, task_set in tasks.items()})
        self._held_out = evaluation_samples(spec, tasks)
        self._checkpointer = Checkpointer(spec, store, workers.trainer, log)
        self._archive = archive
        self._phase = PhaseReporter(log)
        self._progress = Progress()
        self._applied_revision: int | None = None
        self._skipped_updates = 0
        self._step_metrics: dict[str, float] = {}
        self._faults = FaultWatch(spec.sampling.max_invalid_rate, log)
        self._first_tasks = {name: task_set.train[0] for name, task_set in tasks.items()}

    async def run(self, from_step: int | None = None) -> Ended:
        """`from_step` rolls the run back. With none, it goes on from its newest checkpoint."""
        await self._start_rollouts()
        await self._restore(from_step)
        try:
            ending = Ended(outcome=Outcome.FINISHED, reason=await self._train())
        except Halt as halt:
            ending = Ended(outcome=halt.outcome, reason=halt.reason)
        await self._checkpoint()
        return ending

    async def _train(self) -> str:
        spec, progress = self._spec, self._progress
        first_step = progress.step
        while True:
            if progress.step >= spec.steps or progress.step % (spec.evaluation.every or 1) == 0:
                await self._evaluate()
            if self._target_reached():
                return f"Reached the target score of {spec.evaluation.target:g} at step {progress.step}."
            if progress.step >= spec.steps:
                return f"Trained all {spec.steps} steps."
            # After the evaluation, so that the checkpoint has its score.
            if progress.step > first_step and progress.step % spec.checkpoint.every == 0:
                await self._checkpoint()
            await self._step()

    async def _step(self) -> None:
        started = perf_counter()
        batch, revision, controls = await self._gather()
        sampled = perf_counter()
        assignment = Assignment(batch.judged, controls.penalties)
        metrics = sampling_metrics(batch) | batch_metrics(batch, assignment, self._progress.step)
        metrics |= penalty_metrics(assignment) | report_agents(batch.judged, self._progress.step + 1, self._log)
        metrics |= await self._update(plan_batch(assignment.credits, self._spec, self._progress.step), controls)
        trained = perf_counter()
        self._progress.step += 1
        await self._workers.publish_weights(self._progress.step)
        published = perf_counter()
        metrics |= {
            "timing_s/outer_gen": sampled - started,
            "timing_s/trainer_ops": trained - sampled,
            "timing_s/update_weights": published - trained,
            "timing_s/step": published - started,
        }
        await self._store(assignment)
        self._report(batch, revision, metrics | await self._expert_metrics())
        for problem in rule_errors(assignment):
            logger.warning(problem)
        self._skipped_updates = self._skipped_updates + 1 if metrics["actor/update_skipped"] else 0
        if self._skipped_updates >= MAX_SKIPPED_UPDATES:
            reason = (
                f"The gradient was not finite in {MAX_SKIPPED_UPDATES} steps in a row, so none changed the weights."
            )
            raise Halt(Outcome.PAUSED, f"{reason} Fork an earlier checkpoint with a lower learning rate.")

    async def _gather(self) -> tuple[Batch, int, Controls]:
        """A batch with something to train on, and the one revision under which it was made."""
        tries = self._spec.sampling.max_empty_budgets
        for _ in range(tries):
            revision, controls = self._control.current()
            batch = await self._control.haltable(self._sample(controls))
            self._faults.check(batch.judged, self._progress.step + 1)
            if batch.groups:
                return batch, revision, controls
            logger.warning("Nothing to train on within the sampling budget. %s", batch.explain_shortfall())
        if self._spec.evaluation.target is not None:
            await self._evaluate()
            if self._target_reached():
                raise Halt(Outcome.FINISHED, f"Reached the target score at step {self._progress.step}.")
        raise Halt(
            Outcome.PAUSED,
            f"{tries} sampling budgets in a row gave nothing to train on. {batch.explain_shortfall()} "
            "All-pass tasks are too easy; all-fail tasks are too hard, or their answers do not match the replies.",
        )

    async def _sample(self, controls: Controls) -> Batch:
        step = self._progress.step
        self._mixer.begin(controls.source_weights, step, controls.penalties)
        async with reporting(self._mixer, self._workers.rollouts.oldest_work, step + 1, self._log):
            await self._fill_batch()
        return self._mixer.take(version=step)

    async def _fill_batch(self) -> None:
        mixer, step, wanted = self._mixer, self._progress.step, self._spec.sampling.prompts_per_step
        in_flight: set[asyncio.Task[Group]] = set()
        try:
            while in_flight := in_flight | {
                asyncio.create_task(self._workers.rollouts.roll_out(s)) for s in mixer.dispatch()
            }:
                self._phase("Sampling", f"step {step + 1}", mixer.accepted, wanted, "groups")
                finished, in_flight = await asyncio.wait(
                    in_flight, timeout=PROGRESS_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in finished:
                    mixer.receive(task.result())
        finally:
            for task in in_flight:
                task.cancel()

    async def _update(self, credits: list[Credit], controls: Controls) -> dict[str, float]:
        """Never dropped half way: a halt waits for it."""
        trainer = self._workers.trainer
        update = asyncio.create_task(trainer.train(credits, controls.lr, controls.clip))
        while not update.done():
            done, total = await trainer.progress()
            self._phase("Training", f"step {self._progress.step + 1}", done, total or None, "micro-batches")
            await asyncio.wait([update], timeout=PROGRESS_SECONDS)
        return update.result()

    async def _expert_metrics(self) -> dict[str, float]:
        if not (counts := await self._workers.trainer.expert_load()):
            return {}
        load = ExpertLoad(step=self._progress.step, layers=list(counts), counts=list(counts.values()))
        self._log.emit(load)
        return expert_metrics(load)

    async def _store(self, assignment: Assignment) -> None:
        step, archive, retention = self._progress.step, self._archive, self._spec.retention
        kept = list(choose_for_keeping(assignment, retention))
        payloads = [(assignment.sequences[entry["row"]].payload, account) for entry, account in kept]
        assignment.inputs.write(archive.inputs_url(step))
        places = await self._workers.rollouts.write_trajectories(archive.trajectories_url(step), payloads)
        oldest = max(step - retention.steps + 1, 0)
        archive.keep_only(oldest, step)
        self._log.emit(StepStored(step=step, oldest_kept=oldest, sequences=index_of([e for e, _ in kept], places)))

    def _report(self, batch: Batch, revision: int, metrics: dict[str, float]) -> None:
        step = self._progress.step
        if metrics["partial/avg_staleness"] == 0:
            metrics["partial/0/train_infer_diff/kl"] = metrics["train_infer_diff/new_infer/kl"]
        self._log.emit(Metrics(step=step, values=metrics))
        self._step_metrics = metrics
        if revision != self._applied_revision:
            self._applied_revision = revision
            self._log.emit(RevisionApplied(revision=revision, step=step))
        summary = f"pass rate {metrics['dynsam/avg@n']:.2f} in {metrics['timing_s/step']:.1f} s"
        logger.info("Step %d: %s. One rollout: %s", step, summary, batch.judged[0].excerpt)
        if batch.shortfall:
            logger.warning("Step %d trained on a short batch. %s", step, batch.explain_shortfall())
        if metrics["actor/update_skipped"]:
            logger.warning("Step %d left the weights alone, because its gradient was not finite.", step)

    async def _evaluate(self) -> None:
        progress, started = self._progress, perf_counter()
        if not self._held_out or progress.evaluated_step == progress.step:
            return
        report = partial(self._phase, "Evaluating", f"step {progress.step}", unit="tasks")
        groups = await self._control.haltable(roll_out_all(self._workers.rollouts, self._held_out, report))
        self._faults.report(groups, progress.step)
        metrics = {"timing_s/eval": perf_counter() - started}
        progress.evaluated_step, progress.scores = progress.step, {}
        for source in dict.fromkeys(sample.source for sample in self._held_out):
            result = score([group for group in groups if group.sample.source == source])
            logger.info("Held-out accuracy of '%s' at step %d: %s.", source, progress.step, result or "nothing graded")
            progress.scores[source] = result.mean if result else 0.0
            metrics |= result.metrics(source) if result else {}
        self._log.emit(Metrics(step=progress.step, values=metrics))
        self._step_metrics |= metrics

    def _target_reached(self) -> bool:
        target, scores = self._spec.evaluation.target, self._progress.scores
        return target is not None and bool(scores) and min(scores.values()) >= target

    async def _start_rollouts(self) -> None:
        self._phase("Starting", "loading the tools and graders")
        await self._control.haltable(self._workers.rollouts.start())
        for source, task in self._first_tasks.items():
            if doubt := await self._control.haltable(self._workers.rollouts.doubt_grader(source, task)):
                logger.warning(doubt)

    async def _restore(self, step: int | None) -> None:
        self._phase("Starting", "looking for a checkpoint")
        if manifest := await self._checkpointer.restore(step):
            self._mixer.restore(manifest.components["mixer"].state)
            self._progress = Progress(**manifest.components["driver"].state)
            earlier = parse_spec(manifest.spec)
            if any(getattr(earlier, part) != getattr(self._spec, part) for part in ("sources", "evaluation", "code")):
                self._progress = Progress(manifest.step)  # Its scores were of other tasks, or measured otherwise.
            await self._workers.publish_weights(manifest.step)
            logger.info("Resumed from the checkpoint of step %d.", manifest.step)
        self._log.emit(Started(step=self._progress.step, packages=package_versions()))

    async def _checkpoint(self) -> None:
        if not self._control.superseded:
            self._phase("Saving", f"checkpoint of step {self._progress.step}")
            states = {"mixer": self._mixer.state(), "driver": asdict(self._progress)}
            await self._checkpointer.save(self._progress.step, states, self._step_metrics)
