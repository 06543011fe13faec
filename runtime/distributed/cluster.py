"""Ray as an attempt uses it: a private instance or a cluster, the object store, and actors round the plain workers."""

import asyncio
import logging
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from operator import attrgetter
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import psutil
import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from runtime.deadlines import Overdue
from runtime.distributed import ray_compat
from runtime.distributed.folders import fetched, offered
from runtime.distributed.variables import JOB_VARIABLE, START_SECONDS, WORKER_VARIABLES, set_ray_variables
from runtime.errors import InputError
from runtime.trajectory import Ref

T = TypeVar("T")
EXIT_SECONDS = 3
PRIVATE_SETTINGS = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    # Each is ten times a second by default, and every waking holds up all of torch's threads.
    "local_fs_monitor_interval_ms": 1000,
    "raylet_check_gc_period_milliseconds": 1000,
    "raylet_report_resources_period_milliseconds": 1000,
}


class ActorLost(RayError):
    """Raised when an actor's process is gone. The message names the actor."""


@contextmanager
def private_ray(check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Runs a Ray instance that only this process can use, and that contacts no other machine.

    Call it on the main thread: Ray's processes end with the thread that started them. `check` is called while Ray
    starts, and may raise to give up.
    """
    set_ray_variables()
    ray_compat.keep_to_this_machine()
    # Not TMPDIR: Ray puts sockets in this folder, and their paths must be short.
    with TemporaryDirectory(prefix="rollhouse-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        try:
            _start_private_ray(scratch, check)
            yield
        finally:
            _shut_down_whole()


def _start_private_ray(scratch: str, check: Callable[[], None]) -> None:
    due = time.monotonic() + START_SECONDS

    def check_time() -> None:
        check()
        if time.monotonic() > due:
            raise TimeoutError(f"it was not ready after {START_SECONDS} s.")

    try:
        with ray_compat.awaiting_the_node(check_time):
            # Ray starts a spare worker process for each CPU that it is told of, and the actors reserve none.
            ray.init(
                address="local",
                num_cpus=1,
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                logging_level=logging.ERROR,
                _temp_dir=scratch,
                _system_config=PRIVATE_SETTINGS,
            )
    except (RuntimeError, TimeoutError, ConnectionError) as error:
        cause = str(error).partition("\n")[0]
        raise Overdue(f"Ray did not start: {cause} The machine may be too busy, or short of memory.") from error


def _shut_down_whole() -> None:
    """Shuts Ray down, and kills what it leaves behind.

    Ray kills a raylet that takes over a second to end, and its agents would then stay for another minute.
    """
    workers_and_agents = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            # Not what the workers started: those clean up after a worker that has ended.
            workers_and_agents += child.children() if child.name() == "raylet" else []
    ray.shutdown()
    _, left = psutil.wait_procs(workers_and_agents, timeout=EXIT_SECONDS)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def cluster_ray() -> Iterator[None]:
    """Joins the cluster whose job this process is. Its actors and reservations end with it."""
    # The rest of Ray's settings are those of the cluster.
    os.environ |= WORKER_VARIABLES
    try:
        ray.init(
            address=os.environ["RAY_ADDRESS"],
            namespace=os.environ[JOB_VARIABLE],
            runtime_env={"env_vars": WORKER_VARIABLES},
            logging_level=logging.ERROR,
        )
        yield
    finally:
        ray.shutdown()


@dataclass(frozen=True, slots=True)
class ObjectStoreRef(Generic[T]):
    """A reference to a payload in Ray's object store.

    It is wrapped, because Ray would fetch a bare reference whenever it is passed as an argument.
    """

    ref: Any

    async def fetch(self) -> T:
        return await self.ref


class ObjectStore:
    """Keeps payloads in Ray's object store, from which any of a run's processes can fetch them."""

    def put(self, value: T) -> Ref[T]:
        return ObjectStoreRef(ray.put(value))


class _Actor:
    """Holds one plain worker in a Ray process, and passes calls on to it."""

    async def preload(self, factory: str) -> None:
        resolve_name(factory)

    async def create(self, factory: str, *args: Any) -> None:
        """Makes the worker. This is not done in __init__, whose errors Ray reports only as a dead actor."""
        here = await asyncio.to_thread(lambda: [fetched(argument) for argument in args])
        self._worker = resolve_name(factory)(*here)

    async def call(self, method: str, *args: Any) -> Any:
        return await attrgetter(method)(self._worker)(*args)


class Remote:
    """Stands for a worker that lives in an actor, and has that worker's async methods."""

    def __init__(self, factory: str, label: str | None = None, **options: Any) -> None:
        """Starts the actor, which imports `factory` at once.

        `label` is one word for errors and the cluster's page. With none, the factory's name is used.
        """
        self._factory = factory
        self._path = ""
        self._name = label or factory.rpartition(":")[2]
        # Ray's default of 1,000 calls at once would leave `pause` queued behind the requests that it is to abort.
        actor_class: Any = ray.remote(_Actor)
        name = f"{self._name} {secrets.token_hex(8)}"
        self._actor = actor_class.options(name=name, num_cpus=0, max_concurrency=1_000_000, **options).remote()
        self._actor.preload.remote(factory)

    def create(self, *args: Any, factory: str | None = None) -> Awaitable[None]:
        """Makes the worker in the actor, by `factory` or else by the one that was imported.

        A folder among the arguments, and a spec's code, are brought to the actor's node.
        """
        return _result(self._actor.create.remote(factory or self._factory, *map(offered, args)), self._name)

    def part(self, attribute: str) -> "Remote":
        """Returns the stand-in for a worker that this one holds as an attribute."""
        part = copy(self)
        part._path = f"{self._path}{attribute}."
        return part

    def kill(self) -> None:
        """Ends the actor's process at once."""
        ray.kill(self._actor)

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        if method.startswith("_"):
            raise AttributeError(method)

        async def call(*args: Any) -> Any:
            return await _result(self._actor.call.remote(self._path + method, *args), self._name)

        return call


async def _result(ref: Any, name: str) -> Any:
    try:
        return await ref
    except asyncio.CancelledError:
        ray.cancel(ref)
        raise
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
    except ActorDiedError as error:
        # Ray's own account, which names no actor and fills a screen, stays in the log.
        raise ActorLost(f"The process of {name} was killed, ran out of memory, or lost its node.") from error
