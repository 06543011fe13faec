"""How fast a local MLflow server takes 2,000 tags × 50 steps, for comparison with benchmarks/run_log.py."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from random import Random
from tempfile import TemporaryDirectory

import click
import httpx

from tests.e2e.stack import free_port, wait_for

TAGS, STEPS = 2000, 50
POINTS_A_REQUEST = 1000  # The most that MLflow takes.


def is_up(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def measure(client: httpx.Client) -> dict[str, float]:
    run = client.post("/api/2.0/mlflow/runs/create", json={"experiment_id": "0"}).json()["run"]["info"]["run_id"]
    random, now = Random(0), int(1000 * time.time())
    points = [
        {"key": f"family-{n % 40}/source-{n // 40}/mean", "value": random.random(), "timestamp": now, "step": step}
        for step in range(STEPS)
        for n in range(TAGS)
    ]
    bodies = [
        json.dumps({"run_id": run, "metrics": points[start : start + POINTS_A_REQUEST]})
        for start in range(0, len(points), POINTS_A_REQUEST)
    ]
    started = time.perf_counter()
    for body in bodies:
        client.post("/api/2.0/mlflow/runs/log-batch", content=body).raise_for_status()
    return {"points_a_second": round(len(points) / (time.perf_counter() - started))}


@click.command()
@click.argument("mlflow", type=click.Path(exists=True))
def main(mlflow: str) -> None:
    """MLFLOW is the `mlflow` program, installed in an environment of its own."""
    port = free_port()
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with TemporaryDirectory() as folder:
        command = [
            mlflow,
            "server",
            "--port",
            str(port),
            "--workers",
            "1",
            "--backend-store-uri",
            "sqlite:///mlflow.db",
        ]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | quiet, start_new_session=True)
        try:
            headers = {"Content-Type": "application/json"}
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False
            ) as client:
                wait_for(lambda: is_up(client), "MLflow")
                click.echo(json.dumps(measure(client)))
        finally:
            os.killpg(server.pid, signal.SIGTERM)
            server.wait()


if __name__ == "__main__":
    main()
