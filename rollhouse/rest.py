"""Sends requests to a Rollhouse server's REST API. `Client`, the logger, drivers and jobs all use it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from rollhouse.errors import InputError


class Unreachable(InputError):
    """The server did not answer."""


class Refused(InputError):
    """The server answered with an error. The message is the server's own, where it gave one."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RestClient:
    """Sends requests with a token, and raises `Unreachable` or `Refused` when one fails.

    A route is a path under `/api/v1/`, or a whole URL.

    An address that the user gave follows the environment's proxy settings, as in any other tool. One that Rollhouse
    worked out for itself is `is_internal`, and is dialled directly: a proxy that was set for downloading models must
    not see the token, and may have no way to the server.
    """

    def __init__(self, url: str, token: str, *, is_internal: bool = False, timeout: float = 30) -> None:
        self.url = url.rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={"Authorization": f"Bearer {token}"},
            timeout=timeout,
            trust_env=not is_internal,
        )

    def get(self, route: str, **params: Any) -> Any:
        """Returns the JSON at a route. The keywords make the query."""
        return self._json("GET", route, params=params or None)

    def post(self, route: str, **options: Any) -> Any:
        """Posts to a route, and returns the reply's JSON. The options are httpx's, such as `json` and `files`."""
        return self._json("POST", route, **options)

    def patch(self, route: str, **options: Any) -> Any:
        """Changes what is at a route, and returns the reply's JSON. The options are httpx's."""
        return self._json("PATCH", route, **options)

    def delete(self, route: str, **params: Any) -> None:
        """Deletes what is at a route. The keywords make the query."""
        with self.stream("DELETE", route, params=params or None) as response:
            response.read()

    def each(self, route: str, **params: Any) -> Iterator[Any]:
        """Yields every item of a paged list, the newest first. A filter that the route lacks raises InputError."""
        while True:
            page = self.get(route, **params)
            for ignored in page.get("ignored", []):
                hint = f" Did you mean '{ignored['did_you_mean']}'?" if ignored["did_you_mean"] else ""
                raise InputError(f"The list at {route} has no filter named '{ignored['name']}'.{hint}")
            yield from page["results"]
            if not page["next"]:
                return
            # Only the link's query is used, because behind a proxy the server may not know its own address.
            query = httpx.URL(page["next"]).params
            params = {name: query.get_list(name) for name in query}

    def post_events(self, route: str, attempt: int, events: list[dict[str, Any]]) -> tuple[int, Any]:
        """Delivers events. Returns the highest `seq` that the server has stored, and the desired state."""
        reply = self.post(route, json={"attempt": attempt, "events": events})
        return int(reply["acked"]), reply["desired"]

    def download(self, route: str, out: Path, query: dict[str, Any] | None = None) -> None:
        """Saves what is at a route as a file, which appears only once it is whole."""
        draft = out.with_name(f"{out.name}.part")
        try:
            with self.stream("GET", route, params=query) as response, draft.open("wb") as file:
                file.writelines(response.iter_bytes())
            draft.replace(out)
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def stream(self, method: str, route: str, **options: Any) -> Iterator[httpx.Response]:
        """Opens a successful response whose body is still to be read."""
        try:
            with self._http.stream(method, route, **options) as response:
                if not response.is_success:
                    raise Refused(_explanation(response), response.status_code)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(f"Cannot reach {self.url}: {error}. Is `rollhouse up` running?") from None

    def _json(self, method: str, route: str, **options: Any) -> Any:
        with self.stream(method, route, **options) as response:
            return json.loads(response.read())


def _explanation(response: httpx.Response) -> str:
    try:
        return json.loads(response.read())["detail"]
    except (ValueError, KeyError, TypeError):
        return f"The server answered {response.status_code} {response.reason_phrase}."
