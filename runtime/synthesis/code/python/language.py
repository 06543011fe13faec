"""Python and pytest, as a `Language`."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from runtime.sandbox.protocol import Sandbox
from runtime.synthesis.code.language import Function, Language, Runner, Trace
from runtime.synthesis.code.python.functions import functions_of
from runtime.synthesis.code.python.runner import Pytest, has_src_layout
from runtime.synthesis.code.snapshots import Snapshot

TRACER = Path(__file__).with_name("inside") / "tracer.py"
TRACER_INSIDE = "/tmp/tracer.py"
TRACE_FILE = "/tmp/trace.jsonl"
# Many projects have these at their top, and none is installed under such a name.
NOT_INSTALLED = ("setup", "conftest", "noxfile", "test", "tests", "testing", "docs", "examples", "scripts")


class Python(Language):
    """Python 3, tested with pytest."""

    name = "python"
    protected: Sequence[str] = (
        "/testing",
        "tests.py",
        "/test.py",
        "pyproject.toml",
        "setup.cfg",
        "tox.ini",
        "pytest.toml",
    )

    def is_code(self, path: str) -> bool:
        return path.endswith(".py")

    def is_test_file(self, path: str) -> bool:
        return any(fnmatchcase(PurePosixPath(path).name, pattern) for pattern in ("test_*.py", "*_test.py"))

    def functions(self, path: str, content: bytes) -> list[Function]:
        return functions_of(path, content)

    def packages(self, files: Snapshot) -> list[str]:
        paths = (path.removeprefix("src/") if has_src_layout(files) else path for path in filter(self.is_code, files))
        names = {path.removesuffix("/__init__.py").removesuffix(".py") for path in paths if not self.is_test_file(path)}
        return sorted(name for name in names if name.isidentifier() and name not in (*NOT_INSTALLED, "__init__"))

    def runners(self, command: str) -> list[Runner]:
        return [
            Pytest(command, loads_plugins=False),
            Pytest(command, loads_plugins=True),
            Pytest(command, loads_plugins=False, takes_addopts=False),
            Pytest(command, loads_plugins=True, takes_addopts=False),
        ]

    async def trace(self, sandbox: Sandbox, command: str, seconds: float) -> Trace:
        await sandbox.write(TRACER_INSIDE, TRACER.read_bytes())
        await sandbox.write(TRACE_FILE, b"")
        # From conftest.py, since the command may set PYTHONPATH and the options for plugins itself.
        hook = f"\n__import__('runpy').run_path({TRACER_INSIDE!r})['start']({sandbox.cwd!r}, {TRACE_FILE!r})\n"
        await sandbox.run("cat >>conftest.py", stdin=hook.encode())
        await sandbox.run(command, seconds=seconds)
        trace: Trace = {}
        # Each of pytest's processes has written one line.
        for line in (await sandbox.read(TRACE_FILE)).splitlines():
            for function, test_file, count in json.loads(line):
                counts = trace.setdefault(function, {})
                counts[test_file] = counts.get(test_file, 0) + count
        return trace
