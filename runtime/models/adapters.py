from pathlib import Path

import torch

from runtime.models.loading import load_model
from runtime.models.tokenizer import load_tokenizer


def merge_adapter(base: Path, adapter: Path, out: Path) -> Path:
    """Writes a plain model. In float32, since a small update would be rounded away in bfloat16."""
    import peft

    model = peft.PeftModel.from_pretrained(load_model(base, torch.device("cpu"), torch.float32), str(adapter))
    model.merge_and_unload().save_pretrained(out)
    load_tokenizer(adapter).save_pretrained(out)
    return out
