"""Exports a checkpoint as a standard Hugging Face folder, with a model card."""

from pkgutil import resolve_name
from typing import Any, Literal, TypedDict

from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.storage import artifacts


class ExportOptions(JobOptions):
    """The settings of an export, and what its model card is to say."""

    kind: Literal["export"] = "export"
    merge: bool = False
    # Keeps the weights as they were trained, in place of rounding them to the base model's type.
    float32: bool = False
    name: str
    # Each has a `name`, a `step`, and the tags of a benchmark.
    scores: list[dict[str, Any]] = []
    changes: list[str] = []


class ExportResult(TypedDict):
    """The files that an export wrote, and whether an adapter was merged into them."""

    # The size of each file under the job's `model/`.
    files: dict[str, int]
    merged: bool


async def run(job: JobContext, options: ExportOptions) -> ExportResult:
    """Writes the policy as it was sampled and trained at the checkpoint's step."""
    has_adapter = job.spec.lora.rank is not None
    is_merged = has_adapter and options.merge
    is_rounded = job.spec.model.expert_precision != "full"
    if has_adapter and is_rounded and not is_merged:
        raise InputError(
            "This adapter was trained on experts rounded to MXFP4, so on the base model as published it would be "
            "another policy. Export it merged, with --merge."
        )
    job.report("Merging the adapter" if is_merged else "Writing the weights", 0, 0)
    url = f"{job.request.url}/model"
    # By path, because it loads torch, and the server imports this module for its types.
    write_export = resolve_name("runtime.jobs.export_files:write_export")
    write_export(job, options, url)
    return {"files": artifacts.file_sizes(url), "merged": is_merged}


KIND = JobKind(
    title="Export of {weights}", options=ExportOptions, run=run, is_short_lived=True, needs_code=False, may_sample=False
)
