"""Calls a Ray cluster's REST API. Ray's own client would load Ray, and takes its one token from the environment."""

from dataclasses import dataclass
from typing import Any

import httpx

from apps.common.encryption import Unreadable, explain_unreadable
from apps.infrastructure.errors import ClusterUnreachable, JobRefused
from apps.infrastructure.models import Cluster

# A round of the scheduler, or a page, waits for these.
TIMEOUT = httpx.Timeout(10, connect=3)
SUBMISSION_TIMEOUT = httpx.Timeout(30, connect=3)
ENDED = ("STOPPED", "SUCCEEDED", "FAILED")


@dataclass(frozen=True)
class RayJob:
    """The state of a job, as Ray reports it."""

    has_ended: bool
    exit_code: int | None
    message: str


class RayApi:
    """A client of one cluster's REST API. Any call raises ClusterUnreachable if it gets no usable answer."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def version(self) -> str:
        """Returns the version of Ray that the cluster runs."""
        return self.get("/api/version")["ray_version"]

    def submit(self, name: str, command: str, variables: dict[str, str]) -> None:
        """Starts a job, or raises JobRefused. Ray takes a name only once, so a second call starts nothing."""
        body = {"submission_id": name, "entrypoint": command, "runtime_env": {"env_vars": variables}}
        reply = self._send("POST", "/api/jobs/", SUBMISSION_TIMEOUT, json=body)
        if reply.is_error and self.job(name) is None:
            raise JobRefused(f"{self._cluster} refused the job: {reply.text.strip().splitlines()[-1:]}"[:500])

    def job(self, name: str) -> RayJob | None:
        """Returns the state of a job, or None if Ray says that it has none of that name."""
        reply = self._send("GET", f"/api/jobs/{name}")
        # Only Ray's own word counts: a proxy before a head that is out of reach may answer 404 too.
        if reply.status_code == httpx.codes.NOT_FOUND and f"{name} does not exist" in reply.text:
            return None
        job = self._parsed(reply)
        return RayJob(job["status"] in ENDED, job.get("driver_exit_code"), job.get("message") or "")

    def stop(self, name: str) -> None:
        """Asks Ray to stop a job, and does not wait for it to end."""
        self._parsed(self._send("POST", f"/api/jobs/{name}/stop"))

    def output(self, name: str) -> str:
        """Returns what a job has printed, or an empty string if Ray cannot give it."""
        reply = self._send("GET", f"/api/jobs/{name}/logs")
        return self._parsed(reply)["logs"] if reply.is_success else ""

    def get(self, path: str, **params: Any) -> Any:
        """Sends a GET request to the cluster, and returns the JSON of its reply."""
        return self._parsed(self._send("GET", path, params=params))

    def _send(self, method: str, path: str, timeout: httpx.Timeout = TIMEOUT, **options: Any) -> httpx.Response:
        cluster = self._cluster
        if isinstance(cluster.token, Unreadable):
            raise ClusterUnreachable(explain_unreadable(f"The token of the cluster '{cluster}'"))
        headers = {"Authorization": f"Bearer {cluster.token}"} if cluster.token else {}
        try:
            # A proxy set for model downloads must not see the token.
            reply = httpx.request(
                method, cluster.address + path, headers=headers, timeout=timeout, trust_env=False, **options
            )
        except httpx.HTTPError as error:
            raise ClusterUnreachable(
                f"The cluster '{cluster}' cannot be reached at {cluster.address}: {error}."
            ) from None
        if reply.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise ClusterUnreachable(f"The cluster '{cluster}' refuses its token. An admin can enter the right one.")
        return reply

    def _parsed(self, reply: httpx.Response) -> Any:
        try:
            return reply.raise_for_status().json()
        except (httpx.HTTPStatusError, ValueError):
            raise ClusterUnreachable(
                f"The cluster '{self._cluster}' did not answer as Ray's API does (status {reply.status_code}). "
                f"Check that {self._cluster.address} is its dashboard's address."
            ) from None
