"""What shared code may ask about `inference.kind: torch`."""

from collections.abc import Mapping
from typing import Any

from runtime.inference.backend import InferenceBackend
from runtime.spec import RunSpec


class TorchInferenceBackend(InferenceBackend):
    """Describes the built-in engine."""

    def check_media(self, spec: RunSpec, config: Mapping[str, Any]) -> None:
        """Refuses nothing, since it takes the media of every family that has any."""
