"""The run log's speed, on a real `rollhouse up`. The metrics are random numbers."""

import asyncio
import json
import socket
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from statistics import median, quantiles
from urllib.parse import urlsplit

import click
import numpy as np
import orjson
import psutil
from websockets.asyncio.client import connect

from runtime.telemetry.catalogue import USUAL_PINS
from tests.e2e.browser import chromium
from tests.e2e.stack import Stack

JSON = {"Content-Type": "application/json"}
TAGS = [*USUAL_PINS, *(f"family-{n % 40}/source-{n // 40}/mean" for n in range(2000 - len(USUAL_PINS)))]
THREE_CHARTS_DRAWN = """async () => {
    while (document.querySelectorAll(".chart canvas").length < 3) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now();
}"""


def new_run(stack: Stack, name: str) -> int:
    return stack.post("runs/", name=name, external=True)["id"]


def batches(tags: list[str], values: np.ndarray, steps_a_request: int) -> Iterator[bytes]:
    for start in range(0, len(values), steps_a_request):
        rows = enumerate(values[start : start + steps_a_request].tolist(), start + 1)
        events = [
            {
                "seq": step,
                "time": time.time(),
                "kind": "metrics",
                "step": step,
                "values": dict(zip(tags, row, strict=True)),
            }
            for step, row in rows
        ]
        yield orjson.dumps({"attempt": 1, "events": events})


def ingest(stack: Stack, run: int, tags: list[str], values: np.ndarray, steps_a_request: int) -> float:
    """Returns points a second."""
    bodies = list(batches(tags, values, steps_a_request))
    started = time.perf_counter()
    for body in bodies:
        reply = stack.api.post(f"runs/{run}/events/", content=body, headers=JSON).raise_for_status()
    seconds = time.perf_counter() - started
    assert reply.json()["acked"] == len(values)
    return values.size / seconds


def read(stack: Stack, run: int, **query: int) -> dict[str, float]:
    """Each try reads 24 other series."""
    times = []
    for attempt in range(11):
        started = time.perf_counter()
        reply = stack.api.get(f"runs/{run}/series/", params={"tag": TAGS[attempt::80][:24], **query})
        times.append(1000 * (time.perf_counter() - started))
    points = sum(len(series["steps"]) for series in reply.raise_for_status().json()["series"].values())
    return {"points": points, "median_ms": round(median(times)), "worst_ms": round(max(times))}


def spike(stack: Stack) -> dict[str, object]:
    run, values = new_run(stack, "spike"), np.random.default_rng(0).normal(size=(200_000, 1))
    values[123_456] = 50
    ingest(stack, run, ["x"], values, 5000)
    thinned = stack.get(f"runs/{run}/series/", tag="x", max_points=1000)["series"]["x"]
    return {"points": len(thinned["steps"]), "spike_at": thinned["steps"][thinned["values"].index(50)]}


async def fan_out(stack: Stack, viewers: int, events: int) -> dict[str, float]:
    run = new_run(stack, "watched")
    address = stack.post(f"runs/{run}/shares/")["url"].replace("http", "ws", 1) + "live/0/"
    arrivals: list[list[tuple[int, float]]] = [[] for _ in range(viewers - 1)]

    async def watch(link, seen: list[tuple[int, float]]) -> None:
        async for frame in link:
            seen.append((orjson.loads(frame)["pulse"]["step"], time.perf_counter()))

    def post(step: int) -> None:
        sources = {f"source-{n}": {"accepted": step % 60, "target": 60} for n in range(25)}
        report = {"seq": 2 * step - 1, "time": time.time(), "kind": "sampler", "step": step, "sources": sources}
        values = {"seq": 2 * step, "time": time.time(), "kind": "metrics", "step": step, "values": {"x": step}}
        stack.post(f"runs/{run}/events/", attempt=1, events=[report, values])

    async with AsyncExitStack() as links, asyncio.TaskGroup() as tasks:
        links.enter_context(never_reading(address))
        opened = [await links.enter_async_context(connect(address, proxy=None, ping_interval=None)) for _ in arrivals]
        watchers = [tasks.create_task(watch(link, seen)) for link, seen in zip(opened, arrivals, strict=True)]
        web, sent, memory = psutil.Process(stack.service("web").pid), [], []
        for step in range(1, events + 1):
            sent.append(time.perf_counter())
            await asyncio.to_thread(post, step)
            memory.append(web.memory_info().rss / 1e6)
            await asyncio.sleep(0.1)
        await asyncio.sleep(2)
        for watcher in watchers:
            watcher.cancel()
    delays = []
    for seen in arrivals:
        steps, times = map(np.array, zip(*seen, strict=True))
        delays += (times[np.searchsorted(steps, np.arange(1, events + 1))] - sent).tolist()
    return {
        "p95_s": round(quantiles(delays, n=20)[-1], 2),
        "worst_s": round(max(delays), 2),
        "mb_after_a_tenth": round(memory[events // 10], 1),
        "mb_at_the_end": round(memory[-1], 1),
        "seconds": round(sent[-1] - sent[0]),
    }


def never_reading(address: str) -> socket.socket:
    url, link = urlsplit(address), socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    link.connect((url.hostname, url.port))
    headers = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    link.sendall(
        f"GET {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\n{headers}Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
    )
    assert link.recv(12) == b"HTTP/1.1 101"
    return link


def first_charts(stack: Stack, run: int) -> dict[str, float]:
    link, times = stack.post(f"runs/{run}/shares/")["url"], []
    with chromium([stack.url]) as open_page:
        page = open_page()
        for _ in range(6):
            page.goto("about:blank")
            page.goto(link, wait_until="commit")
            times.append(round(page.evaluate(THREE_CHARTS_DRAWN) / 1000, 1))
            page.wait_for_timeout(2000)
    return {"cold_s": times[0], "warm_median_s": median(times[1:]), "warm_worst_s": max(times[1:])}


@click.command()
@click.option("--steps", default=10_000, show_default=True)
@click.option("--batch", default=25, show_default=True, help="Steps in a request.")
def main(steps: int, batch: int) -> None:
    def report(name: str, result: object) -> None:
        click.echo(json.dumps({name: result}))

    with Stack() as stack:
        values = np.random.default_rng(0).random((steps, len(TAGS)))
        report(
            "points_a_second_on_mlflows_load", round(ingest(stack, new_run(stack, "small"), TAGS, values[:50], batch))
        )
        run = new_run(stack, "large")
        report("points_a_second", round(ingest(stack, run, TAGS, values, batch)))
        report("read_whole", read(stack, run))
        report("read_thinned", read(stack, run, max_points=1000))
        report("spike", spike(stack))
        report("public_page", first_charts(stack, run))
        report("fan_out", asyncio.run(fan_out(stack, viewers=500, events=600)))


if __name__ == "__main__":
    main()
