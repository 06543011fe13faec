"""The contract of a family's processor, as the rollouts and the engines use it."""

from typing import Any, Protocol

from runtime.media.marks import Kind
from runtime.media.spans import Expansion


class MediaProcessor(Protocol):
    """Turns files into what one family of models reads. It is made as `MediaProcessor(folder, settings)`.

    The settings override those of the model's own processor.
    """

    kind: Kind

    def expansion(self, content: bytes) -> Expansion:
        """Returns what stands for a file in a prompt, from its header. Raises MediaError if it cannot be used."""

    def encode(self, backbone: Any, content: bytes) -> Any:
        """Returns a file's features as a tensor, with a row for each placeholder of its expansion.

        `backbone` is the model without its output layer.
        """
