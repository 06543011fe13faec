import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from runtime.errors import InputError


def load_tokenizer(folder: Path) -> Any:
    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"transformers cannot load a tokenizer from {folder} ({str(error).splitlines()[0]}). "
            "Save one beside the model."
        ) from None


def stop_tokens(folder: Path, tokenizer: Any) -> frozenset[int]:
    """Chat models often end a turn with a token that only their generation config names."""
    config = folder / "generation_config.json"
    named = json.loads(config.read_bytes()).get("eos_token_id") if config.exists() else None
    tokens = [tokenizer.eos_token_id, *(named if isinstance(named, list) else [named])]
    return frozenset(token for token in tokens if token is not None)
