"""`rollhouse check`: everything that a launch would refuse or warn of, as a list of findings."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rollhouse.events import CheckFinding
from runtime.errors import InputError
from runtime.launch.checking.standalone import OpenSpec, open_spec
from runtime.launch.defaults import fit_to_hardware
from runtime.launch.memory import DeviceMemory, estimate_memory
from runtime.launch.preflight import check_trainer
from runtime.models import hub
from runtime.models.checks import check_model
from runtime.rollout.check.run import check_run
from runtime.rollout.objectives.documents import with_documents_cut
from runtime.spec import RunSpec
from runtime.spec.schema import ModelSpec
from runtime.tasks import rows
from runtime.tasks.fitting import without_overlong
from runtime.telemetry.mirrors import check_mirrors


async def check_spec(
    spec: RunSpec,
    model_cache: Path,
    dataset_urls: Mapping[str, str],
    on_open: Callable[[OpenSpec], None] = lambda opened: None,
) -> list[CheckFinding]:
    """Checks a spec on this machine. What would stop a launch becomes a finding too.

    `on_open` is given the spec once its tasks and tokenizer are loaded, for a caller that has more to ask of them.
    """
    findings: list[CheckFinding] = []
    with _refusal_as_finding("spec", findings), _notes_as_findings(findings):
        memory = DeviceMemory.of(spec)
        fitted = fit_to_hardware(spec, memory)
        spec = fitted.spec
        for warning in [*fitted.warnings, *estimate_memory(spec, memory).warnings]:
            findings.append(CheckFinding(level="warning", topic="devices", text=warning))
        async with open_spec(spec, model_cache, dataset_urls) as opened:
            on_open(opened)
            for topic, check in CHECKS_BEFORE_LAUNCH.items():
                with _refusal_as_finding(topic, findings):
                    check(opened)
            given = await with_documents_cut(spec, opened.tasks, opened.host.cut_documents)
            fitting = await without_overlong(given, opened.host.overlong_prompts, spec.sampling)
            findings += await check_run(opened.spec, given, fitting, opened.host, is_launch=False)
    return findings


def _check_policy(opened: OpenSpec) -> None:
    if opened.spec.model.name not in hub.BUILT_IN:
        check_model(opened.spec, opened.model_folder)


def _check_teachers(opened: OpenSpec) -> None:
    for source in opened.spec.sources:
        if source.objective.teacher:
            hub.pin_model(ModelSpec(name=source.objective.teacher))


CHECKS_BEFORE_LAUNCH: dict[str, Callable[[OpenSpec], None]] = {
    "model": _check_policy,
    "teachers": _check_teachers,
    "trainer": lambda opened: check_trainer(opened.spec),
    "mirrors": lambda opened: check_mirrors(opened.spec.mirror),
}


@contextmanager
def _refusal_as_finding(topic: str, findings: list[CheckFinding]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        findings.append(CheckFinding(level="blocker", topic=topic, text=str(error)))


@contextmanager
def _notes_as_findings(findings: list[CheckFinding]) -> Iterator[None]:
    """Collects what the reader says of the files, which a run would write in its log."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            is_warning = record.levelno >= logging.WARNING
            findings.append(
                CheckFinding(level="warning" if is_warning else "note", topic="tasks", text=record.getMessage())
            )

    handler, level = Collector(), rows.logger.level
    rows.logger.setLevel(logging.INFO)
    rows.logger.addHandler(handler)
    try:
        yield
    finally:
        rows.logger.removeHandler(handler)
        rows.logger.setLevel(level)
