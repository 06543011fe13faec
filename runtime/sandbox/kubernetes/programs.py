"""The commands that a pod runs, and the code that is sent to it.

No image has Rollhouse in it. The code goes down the `exec` stream as a zip file, so it always matches the host's.
"""

import io
import zipfile
from functools import cache
from pathlib import Path

# A volume that holds the lent Python and the code. The task's container can only read it.
OURS = "/.rollhouse"
CODE = f"{OURS}/code.zip"
# In the abstract namespace, which a pod's containers share.
SUPERVISOR_ADDRESS = "\0rollhouse"
SANDBOX_PACKAGE = Path(__file__).parents[1]
SENT_MODULES = """
background bridges channel commands protocol supervised transfer kubernetes/relay kubernetes/tunnel
"""

# It takes one connection, before any command has run, and by then the relay has written the code.
SUPERVISOR = f"""
import socket, sys
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
    listener.bind({SUPERVISOR_ADDRESS!r})
    listener.listen()
    control = listener.accept()[0]
sys.path.append("{CODE}/runtime/sandbox")
from inside.supervisor import main
main(str(control.detach()))
"""
# It reads no further than the code's end, since the tunnel's frames come next.
RELAY = f"""
import os, sys
assert sys.version_info >= (3, 11), "python_image needs Python 3.11 or newer."
with open({CODE!r}, "wb") as code:
    while left := int(sys.argv[1]) - code.tell():
        code.write(os.read(0, left) or sys.exit())
sys.path.append({CODE!r})
from runtime.sandbox.kubernetes.relay import main
main({SUPERVISOR_ADDRESS!r})
"""
IDLE = "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()"


def lending_command() -> list[str]:
    """Returns the init container's command, which copies its Python to OURS."""
    return _python("python3", Path(__file__).with_name("lend_python.py").read_text(), OURS)


def supervisor_command() -> list[str]:
    """Returns the command of the task's container."""
    return [f"{OURS}/loader", "--library-path", f"{OURS}/lib", *_python(f"{OURS}/bin/python3", SUPERVISOR)]


def idle_command() -> list[str]:
    """Returns the command of the relay's container. If that were the relay, the node would log its output."""
    return _python("python3", IDLE)


def relay_command() -> list[str]:
    """Returns the command to `exec`, which expects `code_archive()` first on its input."""
    return _python("python3", RELAY, str(len(code_archive())))


@cache
def code_archive() -> bytes:
    """Returns the relay and the supervisor, as a zip file that Python can import."""
    modules = [SANDBOX_PACKAGE / f"{name}.py" for name in SENT_MODULES.split()]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for package in ("runtime", "runtime/sandbox", "runtime/sandbox/kubernetes"):
            archive.writestr(f"{package}/__init__.py", "")
        for path in [*modules, *SANDBOX_PACKAGE.glob("inside/*.py")]:
            archive.writestr(f"runtime/sandbox/{path.relative_to(SANDBOX_PACKAGE)}", path.read_bytes())
    return content.getvalue()


def _python(program: str, code: str, *arguments: str) -> list[str]:
    return [program, "-I", "-S", "-B", "-X", "utf8", "-c", code, *arguments]
