"""Lists, starts, steers and reads the runs of a Rollhouse server, from a script or a notebook."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from rollhouse.code_upload import upload_code
from rollhouse.errors import InputError, StillUnderWay, suggest
from rollhouse.events import NON_FINITE
from rollhouse.logger import Logger as Logger  # Released under this module's name.
from rollhouse.rest import Refused, RestClient, Unreachable

logger = logging.getLogger(__name__)

Row = dict[str, Any]
# An id, or the row that another method returned.
Id = int | str | Mapping[str, Any]
# A sweep, or some runs to sort into variants.
Compared = Id | Iterable[Id]
# A spec's keys and values, or the name of a preset.
Spec = Mapping[str, Any] | str

UNDER_WAY = ("queued", "starting", "running", "stopping")
POLL_SECONDS = 2
# A server may be restarted while a script waits. Training goes on meanwhile.
LONGEST_OUTAGE_SECONDS = 300
# Keeps an address within what servers and proxies accept.
TAGS_AT_ONCE = 20


class Client(RestClient):
    """Talks to a Rollhouse server. With no arguments, it reads `ROLLHOUSE_URL` and `ROLLHOUSE_TOKEN`.

    Methods return plain dicts, or lists of them that `pandas.DataFrame` takes. A refusal raises `InputError` with the
    server's own message. `get`, `post`, `patch`, `delete` and `each` reach any other route of the REST API.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, is_internal: bool = False, timeout: float = 300
    ) -> None:
        url = url or os.environ.get("ROLLHOUSE_URL")
        token = token or os.environ.get("ROLLHOUSE_TOKEN")
        if not url or not token:
            raise InputError(
                "Give the server's url and a token, or set ROLLHOUSE_URL and ROLLHOUSE_TOKEN. "
                "`rollhouse token` prints a token."
            )
        super().__init__(url, token.strip(), is_internal=is_internal, timeout=timeout)

    def runs(self, **filters: Any) -> list[Row]:
        """Returns a row for each run, the newest first.

        The filters are those of the route `runs/`, such as `search`, `status`, `label`, `project` and `sort`. Each
        `column`, such as `metric:reward` or `setting:optimizer.lr`, becomes a key of the rows.
        """
        found = self.each("runs/", **{"page_size": 1000} | _given(**filters))
        return [{key: value for key, value in run.items() if key != "values"} | run["values"] for run in found]

    def run(self, run: Id) -> Row:
        """Returns one run, with its spec."""
        return self.get(f"runs/{id_of(run)}/")

    def start(
        self, name: str, spec: Spec, overrides: Mapping[str, Any] | None = None, cluster: str | None = None
    ) -> Row:
        """Queues a run, and returns it. `overrides` has settings by dotted path, such as `{"optimizer.lr": 1e-5}`."""
        return self.post("runs/", json=_given(name=name, overrides=overrides, cluster=cluster) | _spec_field(spec))

    def upload_code(self, folder: str | os.PathLike[str]) -> Row:
        """Uploads a project's code, if an admin has given you that right. Give the row's `hash` as `code.hash`.

        The row also lists the `files` that were sent, and those `withheld` as ignored by Git or named like a secret.
        """
        return upload_code(self, Path(folder).expanduser())

    def fork(
        self,
        run: Id,
        name: str | None = None,
        step: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        cluster: str | None = None,
    ) -> Row:
        """Queues a new run from the checkpoint of `step`, or from the newest, and returns it."""
        body = _given(name=name, step=step, overrides=overrides, cluster=cluster)
        return self.post(f"runs/{id_of(run)}/fork/", json=body)

    def steer(self, run: Id, changes: Mapping[str, Any], reason: str = "") -> Row:
        """Changes controls from the next batch on, such as `{"lr": 1e-6, "clip.high": 2}`. Returns the revision."""
        nested: dict[str, Any] = {}
        for key, value in changes.items():
            block, _, inner = key.partition(".")
            nested[block] = {**nested.get(block, {}), inner: value} if inner else value
        return self.post(f"runs/{id_of(run)}/revisions/", json={"changes": nested, "reason": reason})

    def edit(self, run: Id, **fields: Any) -> Row:
        """Sets any of a run's `name`, `project`, `labels` and `notes`, and returns the run."""
        return self.patch(f"runs/{id_of(run)}/", json=fields)

    def pause(self, run: Id, reason: str = "") -> Row:
        """Asks a run to checkpoint and free the machine. `wait` returns once it has."""
        return self.post(f"runs/{id_of(run)}/pause/", json={"reason": reason})

    def resume(self, run: Id, reason: str = "") -> Row:
        """Queues a paused or failed run, to go on from its newest checkpoint."""
        return self.post(f"runs/{id_of(run)}/resume/", json={"reason": reason})

    def stop(self, run: Id, reason: str = "") -> Row:
        """Asks a run to checkpoint and end."""
        return self.post(f"runs/{id_of(run)}/stop/", json={"reason": reason})

    def archive(self, run: Id) -> None:
        """Leaves a run out of the lists. `runs(archived=True)` lists such runs."""
        self._tidy("archive/", run)

    def unarchive(self, run: Id) -> None:
        """Puts an archived run back in the lists."""
        self._tidy("unarchive/", run)

    def delete_run(self, run: Id) -> None:
        """Puts a run in the bin, from which `restore` brings it back whole."""
        self._tidy("bin/", run)

    def restore(self, run: Id) -> None:
        """Takes a run out of the bin."""
        self._tidy("bin/restore/", run)

    def purge(self, run: Id) -> None:
        """Deletes a run that is in the bin for good, with its files."""
        self._tidy("bin/purge/", run)

    def bin(self) -> list[Row]:
        """Returns a row for each run, job and dataset in the bin."""
        return list(self.each("bin/"))

    def wait(self, run: Id, step: int | None = None, timeout: float | None = None) -> Row:
        """Returns a run once it has ended or paused, or has reached `step`. Its `status` says how it went.

        Raises TimeoutError after `timeout` seconds.
        """
        return self._wait_until(run, step, None if timeout is None else time.monotonic() + timeout)

    def tags(self, run: Id) -> list[Row]:
        """Returns a row for each tag that a run has logged, with its meaning if Rollhouse knows it."""
        return list(self.each(f"runs/{id_of(run)}/tags/"))

    def series(self, run: Id, tags: str | Iterable[str] | None = None) -> list[Row]:
        """Returns every point of these tags, or of all the run's, as rows of `step`, `tag` and `value`.

        Steps that a restart or a rollback abandoned are left out. A tag that was never logged gives no rows.
        """
        rows: list[Row] = []
        unlogged = []
        for some in _in_lots([row["tag"] for row in self.tags(run)] if tags is None else tags):
            for tag, points in self.get(f"runs/{id_of(run)}/series/", tag=some)["series"].items():
                pairs = zip(points["steps"], points["values"], strict=True)
                rows += ({"step": step, "tag": tag, "value": _number(value)} for step, value in pairs)
                if not points["steps"]:
                    unlogged.append(tag)
        logged = [row["tag"] for row in self.tags(run)] if unlogged else []
        for tag in unlogged:
            logger.warning("Run %s has no points of '%s'. %.300s", id_of(run), tag, suggest(tag, logged))
        return rows

    def outcomes(self, run: Id, min_step: int | None = None, max_step: int | None = None) -> list[Row]:
        """Returns a row for every rollout that a run has sampled: its task, reward, lengths and so on, but no text."""
        return self._read_rows(f"runs/{id_of(run)}/outcomes/", _given(min_step=min_step, max_step=max_step))

    def transcripts(self, run: Id, **filters: Any) -> list[Row]:
        """Returns a row for each rollout that a run has kept, with its `prompt`, `reply` and `messages`.

        The filters are those of the Trajectories tab, such as `text`, `source`, `min_reward` and `min_step`.
        """
        return self._read_rows(f"runs/{id_of(run)}/transcripts/", _given(**filters))

    def save_outcomes(
        self, run: Id, file: str | Path, min_step: int | None = None, max_step: int | None = None
    ) -> None:
        """Writes the rows of `outcomes` to a file whose name ends in `.jsonl` or `.parquet`."""
        self._save_rows(f"runs/{id_of(run)}/outcomes/", Path(file), _given(min_step=min_step, max_step=max_step))

    def save_transcripts(self, run: Id, file: str | Path, **filters: Any) -> None:
        """Writes the rows of `transcripts` to a file whose name ends in `.jsonl` or `.parquet`."""
        self._save_rows(f"runs/{id_of(run)}/transcripts/", Path(file), _given(**filters))

    def sweeps(self) -> list[Row]:
        """Returns a row for each sweep, the newest first."""
        return list(self.each("sweeps/"))

    def sweep(self, sweep: Id) -> Row:
        """Returns one sweep. Each of its `runs` has its `id`, `status`, `variant` and `seed`."""
        return self.get(f"sweeps/{id_of(sweep)}/")

    def start_sweep(
        self,
        name: str,
        spec: Spec,
        grid: Mapping[str, Iterable[Any]] | None = None,
        seeds: int | Iterable[int] = 1,
        overrides: Mapping[str, Any] | None = None,
        cluster: str | None = None,
    ) -> Row:
        """Queues a run for each seed of each combination in `grid`, and returns the sweep. It makes all or none.

        `grid` has values by dotted path, such as `{"optimizer.lr": [1e-5, 3e-5]}`. `seeds` is a list, or a count.
        """
        body = _given(name=name, overrides=overrides, cluster=cluster) | _spec_field(spec)
        body["grid"] = {path: _as_list(values) for path, values in (grid or {}).items()}
        return self.post("sweeps/", json=body | {"seeds": _as_list(seeds)})

    def wait_for_sweep(self, sweep: Id, timeout: float | None = None) -> Row:
        """Returns a sweep once each of its runs has ended or paused. Raises TimeoutError after `timeout` seconds."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for run in self.sweep(sweep)["runs"]:
            self._wait_until(run, None, deadline)
        return self.sweep(sweep)

    def bands(self, sweep: Compared, tags: str | Iterable[str]) -> list[Row]:
        """Returns what Compare draws, as rows of `variant`, `tag`, `step`, `mean`, `std` and `runs`.

        `runs` counts those with a finite value at that step. A list of runs may stand in place of a sweep.
        """
        compared = _compared(sweep)
        rows: list[Row] = []
        for some in _in_lots(tags):
            for variant in self.get("variants/bands/", **compared, tag=some)["variants"]:
                for tag, band in variant["series"].items():
                    about = {"variant": variant["name"], "tag": tag}
                    points = zip(band["steps"], band["means"], band["stds"], band["counts"], strict=True)
                    rows += (
                        about | {"step": step, "mean": _number(mean), "std": std, "runs": count}
                        for step, mean, std, count in points
                    )
        return rows

    def differences(self, sweep: Compared, tag: str, baseline: str | None = None, last: int = 1) -> list[Row]:
        """Returns a row for each variant, with its `mean` at the end and its `difference` from the baseline.

        `low` and `high` bound the 95% interval, and `notes` says what was left out. Each run's value is its mean over
        the `last` points. A list of runs may stand in place of a sweep.
        """
        query = _compared(sweep) | _given(tag=tag, baseline=baseline, last=last)
        return list(self.each("variants/differences/", **query))

    def synthesize(self, name: str, kind: str = "synthesize_repo", cluster: str | None = None, **options: Any) -> Row:
        """Starts a job that makes tasks for the dataset `name`, and returns it. Paths are those of the server."""
        return self.post("jobs/syntheses/", json=_given(kind=kind, name=name, options=options, cluster=cluster))

    def clean(
        self, dataset: Id, environment: Mapping[str, Any] | None = None, cluster: str | None = None, **options: Any
    ) -> Row:
        """Starts a job that takes the leaks out of a dataset version's tasks, and returns it."""
        given = _given(dataset=id_of(dataset), environment=environment, options=options, cluster=cluster)
        return self.post("jobs/cleanups/", json=given)

    def funnel(self, job: Id) -> list[Row]:
        """Returns a row for each of a job's routes so far: its `route`, `tried`, `kept`, and `dropped` by reason."""
        return [{"route": route, **tally} for route, tally in self.get(f"jobs/{id_of(job)}/funnel/")["funnel"].items()]

    def dropped(self, job: Id) -> list[Row]:
        """Returns a row for each candidate that a job has dropped so far: its `id`, `route`, `reason` and `detail`."""
        return list(self.each(f"jobs/{id_of(job)}/dropped/", page_size=1000))

    def resume_job(self, job: Id, **options: Any) -> Row:
        """Has a job that makes tasks go on where it ended, with a larger `count`, `minutes` or `tokens` if given."""
        return self.post(f"jobs/{id_of(job)}/resume/", json={"options": options})

    def wait_for_dataset(self, job: Id, timeout: float | None = None) -> Row:
        """Waits until a job has made its dataset version, and returns that. Raises InputError if it ends with none."""
        deadline = None if timeout is None else time.monotonic() + timeout
        route = f"jobs/{id_of(job)}/"
        ended = self._wait_while(route, lambda found: found["status"] in UNDER_WAY, _state_of_job, deadline)
        made = self.get(f"{route}result/").get("dataset")
        if made is None:
            raise InputError(ended["error"] or f"Job {ended['id']} is {ended['status']}, and has made no dataset.")
        dataset = self._wait_while(
            f"datasets/{made}/", lambda found: found["status"] == "importing", _state_of_dataset, deadline
        )
        if dataset["error"]:
            raise InputError(dataset["error"])
        return dataset

    def _tidy(self, route: str, run: Id) -> None:
        if refused := self.post(route, json={"runs": [id_of(run)]})["refused"]:
            raise InputError(refused[0]["detail"])

    def _read_rows(self, route: str, query: Row) -> list[Row]:
        with self.stream("GET", route, params=query) as response:
            # Split as bytes, since text would also be split at separators that a model may have written.
            return [json.loads(line) for line in response.read().splitlines()]

    def _save_rows(self, route: str, file: Path, query: Row) -> None:
        ending = file.suffix.lower().removeprefix(".")
        if ending not in ("jsonl", "parquet"):
            raise InputError(f"The name of {file} must end in .jsonl or .parquet, which says how it is written.")
        self.download(route, file.expanduser(), query | {"as": ending})

    def _wait_until(self, run: Id, step: int | None, deadline: float | None) -> Row:
        def is_short(found: Row) -> bool:
            return found["status"] in UNDER_WAY and (step is None or found["step"] < step)

        return self._wait_while(f"runs/{id_of(run)}/", is_short, _state_of_run, deadline)

    def _wait_while(
        self, route: str, goes_on: Callable[[Row], bool], describe: Callable[[Row], str], deadline: float | None
    ) -> Row:
        """Reads a route until `goes_on` is false of it. `describe` words the error if the deadline comes first."""
        found = self.get(route)
        answered = time.monotonic()
        while goes_on(found):
            seconds_left = POLL_SECONDS if deadline is None else deadline - time.monotonic()
            if seconds_left <= 0:
                raise StillUnderWay(describe(found))
            time.sleep(min(POLL_SECONDS, seconds_left))
            try:
                found = self.get(route)
                answered = time.monotonic()
            except (Unreachable, Refused) as error:
                # A proxy answers for a server that is down.
                is_outage = isinstance(error, Unreachable) or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
                if not is_outage or time.monotonic() - answered > LONGEST_OUTAGE_SECONDS:
                    raise
        return found


def id_of(given: Id) -> int:
    """Returns the id of a run, a sweep, a job or a dataset that is given by its id or by its row."""
    try:
        return int(given["id"] if hasattr(given, "keys") else given)  # type: ignore[index]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"Give an id, or a row that has one, and not {given!r:.100}.") from None


def _state_of_run(run: Row) -> str:
    return f"Run {run['id']} is still {run['status']}, at step {run['step']}."


def _state_of_job(job: Row) -> str:
    return f"Job {job['id']} is still {job['status']}."


def _state_of_dataset(dataset: Row) -> str:
    return f"The dataset '{dataset['name']}' is still being imported."


def _compared(given: Compared) -> Row:
    runs = _as_list(given)
    return {"runs": list(map(id_of, runs))} if isinstance(runs, list) else {"sweep": id_of(runs)}


def _given(**fields: Any) -> Row:
    return {name: value for name, value in fields.items() if value is not None}


def _spec_field(spec: Spec) -> Row:
    if isinstance(spec, Mapping):
        return {"spec": spec}
    if str(spec).endswith((".yaml", ".yml", ".json")):
        raise InputError(
            f"Give the spec as a dict, or name a preset. To start {spec} with the data and code that it names, "
            "use `rollhouse runs start`."
        )
    return {"preset": spec}


def _as_list(values: Any) -> Any:
    """Returns a range, a NumPy array or the like as JSON can carry it. A single value is left as it is."""
    if hasattr(values, "tolist"):
        return values.tolist()
    is_many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    return list(map(_as_list, values)) if is_many else values


def _in_lots(tags: str | Iterable[str]) -> list[list[str]]:
    distinct = [tags] if isinstance(tags, str) else list(dict.fromkeys(tags))
    return [distinct[start : start + TAGS_AT_ONCE] for start in range(0, len(distinct), TAGS_AT_ONCE)]


def _number(value: float | str) -> float:
    return NON_FINITE[value] if isinstance(value, str) else value
