"""Waits that would otherwise last for minutes, or for ever."""

import socket
import threading
from types import SimpleNamespace

import fsspec
import pytest

from runtime.deadlines import Overdue
from runtime.jobs import hosting
from runtime.storage import artifacts
from tests.support.helpers import smoke_spec


async def test_a_job_gives_up_on_a_model_that_never_loads(monkeypatch, tmp_path):
    monkeypatch.setattr(hosting, "open_engine", lambda *_: threading.Event().wait())
    spec, request = smoke_spec({"recovery.hung_after": 0.1}), SimpleNamespace(weights_url=None)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    job = SimpleNamespace(spec=spec, request=request, report=print, base_model=lambda: tmp_path, media_kinds={})
    with pytest.raises(Overdue, match=r"Loading the model made no progress in 0\.1 s"):
        async with hosting.open_policy(job):
            pass


@pytest.mark.slow
def test_the_web_server_asks_a_silent_bucket_once(monkeypatch):
    bucket_class = fsspec.get_filesystem_class("s3")
    monkeypatch.setattr(bucket_class, "retries", bucket_class.retries)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": address, "anon": True})
        artifacts.give_up_early("s3://silent", seconds=0.1)
        with (
            pytest.raises(artifacts.StoreError, match="Cannot read s3://silent"),
            artifacts.explaining("read", "s3://silent"),
        ):
            artifacts.list_folder("s3://silent/runs")
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
