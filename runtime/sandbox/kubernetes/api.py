"""Every request that is made of the API server, through the official client. The shipped Role allows just these."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import aiohttp
import yaml
from kubernetes.aio import client, config
from kubernetes.aio.stream import WsApiClient

from runtime.errors import summarise
from runtime.sandbox.kubernetes.manifests import Manifest
from runtime.sandbox.kubernetes.settings import ClusterSettings
from runtime.sandbox.protocol import SandboxError

REQUEST_SECONDS = 30.0
# The pauses before each further try of a request that may go through later.
RETRY_SECONDS = (0.5, 1, 2, 4, 8)
# A cloud's token lasts for minutes, and the client reads a kubeconfig only once.
CREDENTIALS_SECONDS = 60
RIGHTS_CURE = "Rollhouse needs the Role in examples/kubernetes/sandboxes.yaml."


class Refusal(SandboxError):
    """The API server has answered a request with an error."""

    def __init__(self, status: int, body: Manifest) -> None:
        self.status = status
        self.reason = body.get("reason", "")
        self.message = body.get("message", f"HTTP {status}")
        lacks_right = status == HTTPStatus.FORBIDDEN and " cannot " in self.message
        super().__init__(f"Kubernetes says: {self.message:.600}. {RIGHTS_CURE if lacks_right else ''}".strip())

    @property
    def may_pass(self) -> bool:
        """Whether the same request may go through later. Pods that are made at once conflict over their quota."""
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= 500 or self.reason == "Conflict"


class Api:
    """One namespace of a cluster. Objects are plain JSON, and each method raises SandboxError."""

    def __init__(self, configuration: client.Configuration, namespace: str) -> None:
        self.namespace = namespace
        self._host = configuration.host
        self._requests = client.ApiClient(configuration)
        self._streams = WsApiClient(configuration)
        self._core = client.CoreV1Api(self._requests)
        self._batch = client.BatchV1Api(self._requests)
        self._is_closed = False

    async def create_pod(self, pod: Manifest, dry_run: bool = False) -> Manifest:
        """Makes a pod, and returns it as the cluster has it. A dry run only meets the quota and the other checks."""
        create = self._core.create_namespaced_pod_without_preload_content
        try:
            return await self._call(create, body=pod, dry_run="All" if dry_run else None)
        except Refusal as refusal:
            # The name is random, so this is a retry whose first try went through.
            if refusal.reason == "AlreadyExists" and (made := await self.read_pod(pod["metadata"]["name"])):
                return made
            raise

    async def read_pod(self, name: str) -> Manifest | None:
        """Returns a pod, or None if it is gone."""
        return await self._call_if_there(self._core.read_namespaced_pod_without_preload_content, name=name)

    async def delete_pod(self, name: str, grace_seconds: int | None = None) -> None:
        """Deletes a pod, if it is there."""
        delete = self._core.delete_namespaced_pod_without_preload_content
        await self._call_if_there(delete, name=name, grace_period_seconds=grace_seconds)

    async def create_job(self, job: Manifest) -> Manifest:
        """Makes a Job, and returns it."""
        return await self._call(self._batch.create_namespaced_job_without_preload_content, body=job)

    async def set_job_deadline(self, name: str, seconds: int) -> Manifest | None:
        """Sets how long a Job may last from its start. Returns it, or None if it is gone."""
        patch = [{"op": "replace", "path": "/spec/activeDeadlineSeconds", "value": seconds}]
        return await self._call_if_there(
            self._batch.patch_namespaced_job_without_preload_content, name=name, body=patch
        )

    async def delete_job(self, name: str) -> None:
        """Deletes a Job, and has the cluster delete all that it owns."""
        delete = self._batch.delete_namespaced_job_without_preload_content
        await self._call_if_there(delete, name=name, propagation_policy="Background")

    async def network_policies(self) -> list[Manifest]:
        """Returns the namespace's network policies."""
        networking = client.NetworkingV1Api(self._requests)
        return (await self._call(networking.list_namespaced_network_policy_without_preload_content))["items"]

    async def execute(self, pod: str, container: str, command: list[str]) -> aiohttp.ClientWebSocketResponse:
        """Starts a command in a container, and returns the WebSocket that carries its three streams."""
        execute: Any = client.CoreV1Api(self._streams).connect_get_namespaced_pod_exec_without_preload_content
        streams = {"stdin": True, "stdout": True, "stderr": True}
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                return await (await execute(pod, self.namespace, command=command, container=container, **streams))
        except aiohttp.WSServerHandshakeError as error:
            cure = RIGHTS_CURE if error.status == HTTPStatus.FORBIDDEN else "The pod or its node may have gone."
            raise SandboxError(f"Kubernetes refused an exec in {pod} with HTTP {error.status}. {cure}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from None

    async def close(self) -> None:
        """Closes every connection."""
        self._is_closed = True
        await self._requests.close()
        await self._streams.close()

    async def _call_if_there(self, method: Callable[..., Awaitable[Any]], **arguments: Any) -> Manifest | None:
        try:
            return await self._call(method, **arguments)
        except Refusal as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _call(self, method: Callable[..., Awaitable[Any]], **arguments: Any) -> Manifest:
        for pause in RETRY_SECONDS:
            try:
                with suppress(aiohttp.ClientError, TimeoutError):
                    return await self._call_once(method, arguments)
            except Refusal as refusal:
                if not refusal.may_pass:
                    raise
            await asyncio.sleep(pause)
        try:
            return await self._call_once(method, arguments)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from None

    async def _call_once(self, method: Callable[..., Awaitable[Any]], arguments: dict[str, Any]) -> Manifest:
        if self._is_closed:
            raise SandboxError("the connection to Kubernetes has been closed.")
        async with await method(namespace=self.namespace, _request_timeout=REQUEST_SECONDS, **arguments) as response:
            if response.ok:
                return await response.json()
            # A load balancer in front of the server answers in its own way.
            raise Refusal(response.status, await response.json() if response.content_type == "application/json" else {})

    def _unreachable(self, error: Exception) -> SandboxError:
        return SandboxError(f"cannot reach Kubernetes at {self._host}: {summarise(error)}")


async def connect(settings: ClusterSettings) -> Api:
    """Loads the credentials that the settings name. It sends no request."""
    # Each open sandbox holds a connection, so their number has no limit.
    configuration = client.Configuration(connection_pool_maxsize=0)
    await _load_credentials(settings, configuration)
    if settings.kubeconfig:
        configuration.refresh_api_key_hook = _Refresher(settings)  # type: ignore[assignment]
    # The client gives a kubeconfig's proxy to requests, but not to WebSockets.
    configuration.client_session_kwargs = {"proxy": configuration.proxy}
    try:
        return Api(configuration, settings.namespace)
    except OSError as error:
        raise SandboxError(f"cannot read the certificates for Kubernetes: {summarise(error)}") from None


class _Refresher:
    """Reads a kubeconfig's token again when it has grown old. The client calls it before each request."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._loaded = time.monotonic()
        self._lock = asyncio.Lock()

    async def __call__(self, configuration: client.Configuration) -> None:
        async with self._lock:
            if time.monotonic() - self._loaded > CREDENTIALS_SECONDS:
                await _load_credentials(self._settings, configuration)
                self._loaded = time.monotonic()


async def _load_credentials(settings: ClusterSettings, configuration: client.Configuration) -> None:
    try:
        if settings.in_cluster:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(settings.kubeconfig, settings.context, configuration, persist_config=False)
    except config.ConfigException as error:
        raise SandboxError(f"cannot use {settings.kubeconfig or 'the service account'}: {error}") from None
    except (OSError, ValueError, TypeError, AttributeError, yaml.YAMLError) as error:
        # Their messages may quote the file, which holds secrets.
        raise SandboxError(f"cannot read {settings.kubeconfig} as a kubeconfig ({type(error).__name__}).") from None
