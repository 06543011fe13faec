"""Runs the example specs of a game and of MCP servers."""

import json
import socket
import subprocess
import sys

import pytest

from runtime.errors import InputError
from runtime.usercode.mcp_results import content_of_result
from runtime.usercode.mcp_servers import servers_in
from tests.support.example_specs import ROOT, Example

SERVER = """
import socket, sys, uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
server = MCPServer("test")

@server.tool()
def whoami(context: Context, name: str = "authorization") -> str:
    return context.request_context.request.headers[name]

application = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
uvicorn.Server(uvicorn.Config(application, log_level="error")).run([socket.socket(fileno=int(sys.argv[2]))])
"""


@pytest.fixture
def mcp_url(request, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVER, request.param, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            monkeypatch.setenv("MCP_URL", f"http://127.0.0.1:{listener.getsockname()[1]}/{request.param}")
            monkeypatch.setenv("MCP_TOKEN", "made-up")
            yield
            server.kill()


@pytest.mark.slow
def test_a_game_answers_each_turn_until_it_is_won(tmp_path):
    won, lost = Example("game", tmp_path, {}).grade(
        {"task": "secret-60", "turns": ["50", "high?", "75", "60"]}, {"task": "secret-60", "turns": ["50", "75"]}
    )
    assert (won["reward"], lost["reward"]) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("mcp_url", ["mcp"], indirect=True)
def test_the_example_spec_passes_the_check_with_its_mcp_server(mcp_url, tmp_path):
    result = Example("mcp", tmp_path, {}).run("check")
    assert result.exit_code == 0, result.output


@pytest.mark.slow
@pytest.mark.parametrize(("mcp_url", "kind"), [("mcp", "http"), ("sse", "sse")], indirect=["mcp_url"])
async def test_an_mcp_server_gets_its_headers_over_either_transport(mcp_url, kind, tmp_path):
    (tmp_path / "s.json").write_text((ROOT / "examples/field/mcp-servers.json").read_text().replace("http", kind))
    (server,) = servers_in(tmp_path, "s.json", timeout=30)
    try:
        assert await server.call("whoami", {}) == "Bearer made-up"
    finally:
        await server.close()


def test_a_header_whose_variable_is_not_set_is_refused(tmp_path):
    entry = {"url": "http://127.0.0.1/mcp", "headers": {"Authorization": "${NOT_SET_ANYWHERE}"}}
    (tmp_path / "s.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    with pytest.raises(InputError, match="needs the variable NOT_SET_ANYWHERE"):
        servers_in(tmp_path, "s.json", timeout=1)


async def test_a_structured_result_is_shown_unless_a_text_stands_for_it():
    assert await content_of_result({"content": [], "structured_content": {"né": 1}}) == '{"né": 1}'
    with_text = {"content": [{"type": "text", "text": "1"}], "structured_content": {"n": 1}}
    assert await content_of_result(with_text) == "1"
