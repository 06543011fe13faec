"""Installs Rollhouse in a new environment outside the checkout, runs `rollhouse up` there, and finishes a `smoke` run.

python -m tests.e2e.install          # From a wheel that is built here.
python -m tests.e2e.install --git    # From the git URL of this checkout's last commit.
"""

import argparse
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from tests.e2e.stack import ROOT, Stack, clean_environment

# Every Python process of the new environment loads this. The environment in use may itself lie in the checkout.
WATCHER = """
import sys

def watch(event, arguments):
    if event == "open" and (path := str(arguments[0])).startswith({checkout!r}) and not path.startswith({lent!r}):
        with open({record!r}, "a") as record:
            print(path, file=record)

sys.addaudithook(watch)
"""


def run(*command):
    environment = {name: value for name, value in clean_environment("").items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), cwd="/", env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def source_files():
    listed = run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    return [name for name in listed if (ROOT / name).is_file()]


def build_wheel(folder, *options):
    """From a copy, so that nothing is left in the checkout, and no earlier build's leavings get in."""
    for name in source_files():
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name)
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, *options, folder / "source")
    shutil.rmtree(folder / "source")
    return next(folder.glob("*.whl"))


class Installation:
    def __init__(self, folder, package, borrow=False):
        """With `borrow`, the third-party packages are those of this environment, and nothing is downloaded."""
        self.python, self._record = folder / "env/bin/python", folder / "opened"
        venv.create(folder / "env", symlinks=True)
        options = ["--no-deps", "--no-index"] if borrow else ["--constraint", ROOT / "constraints.txt"]
        run(sys.executable, "-m", "pip", "--python", self.python, "install", *options, package)
        packages, lent = next(folder.glob("env/lib/python*/site-packages")), sysconfig.get_path("purelib")
        if borrow:
            # Python reads no .pth file in a folder that is added so. Thus the editable install stays out of sight.
            (packages / "borrowed.pth").write_text(lent)
        (packages / "watcher.py").write_text(WATCHER.format(checkout=f"{ROOT}/", lent=lent, record=str(self._record)))
        (packages / "watcher.pth").write_text("import watcher")

    @contextmanager
    def in_use(self):
        """Stacks run this `rollhouse`. No process of theirs may open a file of the checkout."""
        program = str(self.python.with_name("rollhouse"))
        with mock.patch("tests.e2e.stack.ROLLHOUSE", program), mock.patch.dict("os.environ") as environment:
            environment.pop("PYTHONPATH", None)
            yield
        # This one shows that the watcher is at work.
        run(self.python, "-c", f"open({str(ROOT / 'README.md')!r})")
        assert self._record.read_text().splitlines() == [str(ROOT / "README.md")]


def finish_smoke_run(stack, **overrides):
    run_id = stack.post("runs/", name="installed", preset="smoke", overrides=overrides)["id"]
    finished = stack.wait_for_run(run_id, lambda run: run["status"] == "finished", 600)
    assert finished["step"] == finished["steps"] > 0
    for path in ("/sign-in/", "/assets/board/board.js"):
        stack.api.get(stack.url + path).raise_for_status()
    return finished


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--git", action="store_true")
    from_git, began = parser.parse_args().git, time.monotonic()
    with TemporaryDirectory(prefix="rollhouse-install-") as folder:
        commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        package = f"git+{ROOT.as_uri()}@{commit}" if from_git else build_wheel(Path(folder))
        installation = Installation(Path(folder), package)
        print(f"Installed {package} after {time.monotonic() - began:.0f} s.", flush=True)
        with installation.in_use(), Stack() as stack:
            steps = finish_smoke_run(stack)["step"]
        print(f"Finished {steps} steps after {time.monotonic() - began:.0f} s, and opened no file of the checkout.")


if __name__ == "__main__":
    main()
