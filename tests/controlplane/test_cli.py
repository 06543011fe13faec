"""Commands that need no server. Bad input gets one message and leaves nothing behind."""

import json
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from controlplane.cli import main
from controlplane.home import home, server_file


def rollhouse(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def refusal(*arguments):
    result = rollhouse(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (1, "", 1)
    assert not home().exists()
    return result.stderr


def test_preview_prints_a_task_on_each_line(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c\nOne.,Two?,3\nFour.,Five?,6\n")
    lines = rollhouse(
        "datasets", "preview", tmp_path / "t.csv", "--prompt", "a", "--prompt", "b", "--answer", "c"
    ).stdout
    first, _ = map(json.loads, lines.splitlines())
    assert first == {"id": "1", "messages": [{"role": "user", "content": "One.\nTwo?"}], "answer": "3", "tools": []}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.name=lab/none", "Cannot get the model 'lab/none'"),
        ("sampling.group_size=one", "sampling.group_size: Input should be a valid integer"),
        ("sources.0.data={path: missing.csv}", "Cannot read"),
        ("sources.0.data={dataset: mine}", "lives on a server"),
        ("steps", "not KEY=VALUE"),
    ],
)
def test_train_refuses_bad_input_before_it_makes_its_folder(tmp_path, setting, message):
    assert message in refusal("train", "smoke", "--out", tmp_path / "out", "--set", setting)
    assert not (tmp_path / "out").exists()


def test_up_refuses_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is in use" in refusal("up", "--port", port)


def test_up_and_doctor_say_how_to_get_postgres(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLHOUSE_POSTGRES_BIN", str(tmp_path))
    assert "apt install postgresql" in refusal("up", "--port", 0)
    report = rollhouse("doctor")
    assert (report.exit_code, report.stdout.count("FAIL"), "FAIL  Database" in report.stdout) == (1, 1, True)


def test_commands_that_need_a_server_say_so():
    assert "Run `rollhouse up`" in refusal("runs", "list")


def test_the_local_token_is_never_sent_to_another_server(monkeypatch):
    home().mkdir()
    server_file().write_text(json.dumps({"url": "http://127.0.0.1:1", "token": "local"}))
    monkeypatch.setenv("ROLLHOUSE_URL", "http://elsewhere.invalid")
    assert "ROLLHOUSE_TOKEN" in rollhouse("runs", "list").stderr


@pytest.mark.slow
def test_the_web_process_and_the_worker_load_neither_torch_nor_ray(monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "controlplane.settings")
    script = (
        "import sys, controlplane.asgi, controlplane.urls, workers.tasks;"
        "from runtime.models.hub import pin_model; from runtime.launch.preflight import load_sources;"
        "from runtime.spec.loading import load_spec; spec = load_spec('smoke', {});"
        "pin_model(spec.model), load_sources(spec, {}); print({'torch', 'ray', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_process_that_supervises_the_server_loads_no_large_library():
    script = (
        "import sys, controlplane.cli, controlplane.local.server;"
        "print({'django', 'numpy', 'pyarrow', 'psycopg'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
