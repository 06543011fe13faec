"""A checkpoint as a standard Hugging Face folder, with a model card."""

import shutil
from typing import Any

from runtime import artifacts
from runtime.jobs.bench import Bench
from runtime.jobs.model_card import model_card
from runtime.jobs.order import ExportOptions


async def export(bench: Bench, options: ExportOptions) -> dict[str, Any]:
    assert bench.order.weights_url, "Only a checkpoint is exported."
    is_merged, url = options.merge and bench.spec.lora.rank is not None, f"{bench.order.url}/model"
    bench.report("Merging the adapter" if is_merged else "Copying the weights", 0, 0)
    with artifacts.reading_folder(bench.order.weights_url) as weights, artifacts.writing_folder(url) as out:
        if is_merged:
            from runtime.models.adapters import merge_adapter

            merge_adapter(bench.base_model(), weights, out)
        else:
            shutil.copytree(weights, out, dirs_exist_ok=True)
        (out / "README.md").write_text(model_card(bench.order.spec, bench.order.step, options), "utf-8")
    return {"files": artifacts.file_sizes(url), "merged": is_merged}
