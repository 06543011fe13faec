"""A finished workspace, and how it is laid out as the folder of a general task."""

import json
import shutil
from pathlib import Path

from pydantic import BaseModel

from runtime.environments.general.manifest import SIDECAR_CWD, TaskManifest
from runtime.spec.seeds import derive_seed
from runtime.synthesis.funnel import Json
from runtime.synthesis.general.plan import Plan

INSIDE = Path(__file__).parent / "inside"


class Workspace(BaseModel):
    """The files that the agent is given, and the software that it uses."""

    plan: Plan
    # Their text, by path.
    files: dict[str, str]
    # SQL that makes it.
    database: str
    # Python, with a function for each tool.
    mock: str

    @property
    def id(self) -> str:
        """Stands for what it holds, so that a workspace which a model writes twice is used once."""
        return f"{derive_seed(json.dumps([self.files, self.database], sort_keys=True)) % 16**12:012x}"

    def as_evidence(self) -> Json:
        """Returns all of it, as a model is shown it."""
        about = self.plan.model_dump(mode="json", include={"title", "situation", "today"})
        return about | self.model_dump(exclude={"plan"})

    def write(self, folder: Path, rubric: Json | None = None, seconds: float | None = None) -> None:
        """Writes a task's folder, in place of any that is there. `seconds` is the time that its rubric may take."""
        shutil.rmtree(folder, ignore_errors=True)
        texts = {f"workspace/{path}": text for path, text in self.files.items()} | {
            "system/seed.sql": self.database,
            "tools/mock.py": self.mock,
            "tools/serve.py": (INSIDE / "serve.py").read_text("utf-8"),
            "manifest.json": _as_json(self._manifest(seconds)),
        }
        if rubric:
            texts |= {"verifier_meta.json": _as_json(rubric), "_helpers.py": (INSIDE / "helpers.py").read_text("utf-8")}
        for path, text in texts.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(text.encode())

    def _manifest(self, seconds: float | None) -> Json:
        hidden = [
            {"source": name, "target": f"{SIDECAR_CWD}/{name}", "container": "sidecar"} for name in ("tools", "system")
        ]
        server = {"transport": "stdio", "command": "python3", "args": ["tools/serve.py"]}
        return {
            "uploads": [{"source": "workspace", "target": TaskManifest().cwd}, *hidden],
            "mcp_servers": [{"name": self.plan.software.name, **server}],
            "verifier": {"timeout_sec": seconds},
        }


def _as_json(values: Json) -> str:
    return json.dumps(values, indent=2, ensure_ascii=False) + "\n"
