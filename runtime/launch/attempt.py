"""One process lifetime of a run: start Ray and the workers, drive, and say how it ended.

python -m runtime.launch.attempt LAUNCH_FILE
"""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollhouse.event_log import EventLog
from rollhouse.events import Ended, Event
from runtime.distributed.devices import ROLES
from runtime.distributed.threads import in_daemon_thread
from runtime.distributed.variables import JOB_VARIABLE
from runtime.driver import Driver
from runtime.errors import InputError
from runtime.launch.channel import shipping
from runtime.launch.exits import Restarts, ending_of
from runtime.launch.inputs import SCRATCH, Launch
from runtime.launch.memory import estimate_memory
from runtime.launch.model_folder import find_model, unbuilt_model
from runtime.launch.preflight import load_sources
from runtime.launch.senses import config_before_loading, fit_encoder, kinds_by_source
from runtime.launch.watchdog import Watchdog
from runtime.loop.control import Control
from runtime.media.store import TaskMedia
from runtime.models import hub
from runtime.rollout.archive import StepArchive
from runtime.spec import dump_yaml
from runtime.storage import artifacts
from runtime.storage.checkpoints import CheckpointStore
from runtime.storage.home import home
from runtime.storage.resuming import Start
from runtime.tasks.stored_files import with_dataset_files
from runtime.telemetry.desired import DesiredState
from runtime.telemetry.mirrors import Mirrors
from runtime.telemetry.reporting import PROGRESS_SECONDS, EventLogHandler, PhaseReporter
from runtime.usercode.pinning import unpack_code

# Not __name__, which is __main__ when a launcher runs this file.
logger = logging.getLogger("runtime")
CLOSE_SECONDS = 15


def run_attempt(launch: Launch, *listeners: Callable[[Event], None]) -> Ended:
    """Trains until the run ends or is told to, and returns how it ended. `listeners` are given each event."""
    control = Control(launch.desired)

    def obey(desired: dict[str, Any]) -> None:
        control.update(DesiredState.model_validate(desired))

    _halt_on_signals(control)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(launch.lock_file, blocking=False))
        except Timeout:
            raise InputError(f"Another process is training in {launch.lock_file.parent}. Wait for it.") from None
        launch.event_log.with_name("spec.yaml").write_text(dump_yaml(launch.spec.model_dump(mode="json")), "utf-8")
        mirrors = Mirrors()
        restarts = Restarts(launch.spec.recovery, control)
        log = EventLog(launch.event_log, mirrors, restarts, *listeners)
        stack.callback(log.close)
        handler = EventLogHandler(log)
        # The second is the shipper's, which says when the server cannot be reached.
        for source in (logger, logging.getLogger("rollhouse")):
            source.setLevel(logging.INFO)
            source.addHandler(handler)
            stack.callback(source.removeHandler, handler)
        if launch.events_url:
            stack.enter_context(shipping(log, launch.events_url, launch.attempt, obey))
        mirrors.open(launch.spec, launch.name, launch.lock_file.parent)
        stack.callback(mirrors.close)

        def drive(start: Start) -> Ended:
            current = launch.model_copy(update={"start": start})
            return ending_of(partial(_run_with_media, current, control, log), launch.event_log.parent)

        def drive_alone() -> Ended:
            # A restart must not roll back again what was trained since the rollback.
            return drive(Start.from_log(log.path, None if restarts.has_started else launch.start.from_step))

        ending = drive(launch.start) if launch.events_url else restarts.run(drive_alone)
        log.emit(ending)
        return ending


def _run_with_media(launch: Launch, control: Control, log: EventLog) -> Ended:
    """Trains, with a folder for the images and audio of tasks that are read from a file or made at launch."""
    # A cluster's rollout hosts share nothing with the driver but the store.
    root = launch.steps_url if JOB_VARIABLE in os.environ else launch.event_log.parent / SCRATCH
    folder = f"{root}/tasks"
    try:
        return _run_on_ray(launch, control, log, TaskMedia.of(folder, launch.dataset_urls.values()))
    finally:
        with suppress(OSError):  # The store may be what failed, and that error is the one to report.
            artifacts.remove(folder)


def _run_on_ray(launch: Launch, control: Control, log: EventLog, task_media: TaskMedia) -> Ended:
    spec = launch.spec
    phase = PhaseReporter(log)
    checkpoints = CheckpointStore(launch.checkpoints_url)
    launch.start.check(checkpoints)  # The driver does so too, but only after the model has been loaded.
    phase("Starting", "reading the tasks")
    unpacked = with_dataset_files(unpack_code(spec, launch.code_url, launch.event_log.parent), launch.dataset_urls)
    if spec.code.hash:
        logger.info("The code is snapshot %s.", spec.code.hash)
    tasks = asyncio.run(control.haltable(load_sources(unpacked, launch.dataset_urls, task_media.keep)))
    spec = fit_encoder(spec, kinds_by_source(tasks), config_before_loading(spec))
    for source in spec.all_sources:
        train, held_out = len(tasks[source.name].train), len(tasks[source.name].held_out)
        if source.is_trained_on:
            logger.info("Source '%s': %d tasks to train on, %d held out.", source.name, train, held_out)
        else:
            logger.info("Evaluation set '%s': %d tasks.", source.name, held_out)
    on_cluster = JOB_VARIABLE in os.environ
    phase("Starting", "joining the cluster" if on_cluster else "starting Ray")
    # These are slow to import, so the phase is reported first.
    from runtime.distributed import cluster
    from runtime.launch.actors import Actors
    from runtime.launch.placing import place

    async def fetch_model(actors: Actors) -> Path:
        if unbuilt := unbuilt_model(spec.model, launch.model_cache):
            folder, maker = unbuilt
            telling = asyncio.create_task(tell_of_making(folder))
            deadline = spec.recovery.deadline(f"Making {spec.model.name}", partial(hub.progress_of, folder))
            try:
                await deadline.wait_for(actors.build_model(folder, maker))
            finally:
                telling.cancel()
        elif not hub.is_folder(spec.model) and spec.model.name not in hub.BUILT_IN:
            phase("Downloading", spec.model.name)
        on_download = partial(phase, "Downloading", spec.model.name, unit="bytes")
        return await in_daemon_thread(lambda: find_model(spec.model, launch.model_cache, on_download))

    async def tell_of_making(folder: Path) -> None:
        while True:
            phase("Starting", f"making {spec.model.name}, which is done once: {hub.progress_of(folder)}")
            await asyncio.sleep(PROGRESS_SECONDS)

    async def drive() -> Ended:
        placed = await control.haltable(place(spec, ROLES, partial(phase, "Waiting for devices", unit="minutes")))
        fitted = placed.spec
        for warning in estimate_memory(fitted, placed.memory).warnings:
            logger.warning("This run may not fit. %s", warning)
        for_workers = with_dataset_files(fitted.model_copy(update={"code": unpacked.code}), launch.dataset_urls)
        actors = Actors(for_workers, placed.slots, task_media)
        folder = await control.haltable(fetch_model(actors))
        workers = await control.haltable(
            actors.load(folder, lambda done, total: phase("Starting", "loading the model", done, total, "workers"))
        )
        stores = checkpoints, StepArchive(launch.steps_url)
        start_replay = launch.replay_url or str(launch.model_cache.with_name("replay"))
        watchdog = Watchdog(workers, spec.recovery.hung_after)
        driver = Driver(fitted, tasks, watchdog.workers, *stores, control, log, start_replay)
        try:
            with watchdog.watching_the_driver(log):
                return await watchdog.guard(driver.run(launch.start))
        finally:
            with suppress(Exception):  # An actor may be what failed, and that error is the one to report.
                await asyncio.wait_for(workers.close(), CLOSE_SECONDS)

    with cluster.cluster_ray() if on_cluster else cluster.private_ray(control.check):
        _halt_on_signals(control)  # Ray has put in a handler of its own.
        return asyncio.run(drive())


def _halt_on_signals(control: Control) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: control.interrupt())


if __name__ == "__main__":
    run_attempt(Launch.model_validate_json(Path(sys.argv[1]).read_bytes()).under(home()))
    # The Hub client's download threads cannot be cancelled, and a normal exit would wait for them.
    os._exit(0)
