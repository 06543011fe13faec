"""Writes the files of an export. It loads torch, so the server never imports it."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.jobs.export import ExportOptions
from runtime.jobs.export_weights import trained_weights, write_like_base
from runtime.jobs.model_card import Prompting, model_card
from runtime.models.chat_template import ChatTemplate
from runtime.models.configs import load_config
from runtime.models.families import senses_of
from runtime.models.media.choosing import processor_settings, was_trained_with_encoder
from runtime.models.media.settings import write_settings
from runtime.models.saving import GENERATION_CONFIG, PROCESSOR_FILES, save_companions, write_stop_tokens
from runtime.models.tokenizer import load_tokenizer, stop_tokens
from runtime.models.weight_files import stored_tensors
from runtime.spec import RunSpec
from runtime.storage import artifacts

logger = logging.getLogger(__name__)


def write_export(job: JobContext, options: ExportOptions, url: str) -> None:
    """Writes the weights, the stop tokens and the model card to `url`."""
    assert job.request.weights_url, "Only a checkpoint is exported."
    spec = job.request.spec
    assert isinstance(spec, RunSpec)
    with artifacts.reading_folder(job.request.weights_url) as checkpoint, artifacts.writing_folder(url) as out:
        with_encoder = was_trained_with_encoder(checkpoint)
        if spec.lora.rank and not options.merge:
            shutil.copytree(checkpoint, out, dirs_exist_ok=True)
        else:
            base = job.base_model() if spec.lora.rank else _base_or_checkpoint(job, checkpoint)
            write_like_base(base, trained_weights(spec, base, checkpoint), out, options.float32, with_encoder)
            save_companions(base, out)
        _record_processing(job, out)
        prompting = replace(_record_prompting(job, out), has_encoder=with_encoder)
        (out / "README.md").write_text(model_card(spec, job.request.step, options, prompting), "utf-8")


def _base_or_checkpoint(job: JobContext, checkpoint: Path) -> Path:
    """Returns the folder whose layout the export takes. A whole checkpoint can stand in for a base that has gone."""
    try:
        base = job.base_model()
        stored_tensors(base)
    except InputError as error:
        logger.warning("The export is in float32, and has only the tensors that were trained. %s", error)
        return checkpoint
    return base


def _record_processing(job: JobContext, out: Path) -> None:
    """Puts the settings with which training cut images into the export's processor, if it has one."""
    model = job.spec.model
    if model.encoder == "off" or not any(out.glob(PROCESSOR_FILES)):
        return
    # An adapter's folder has no config.
    senses = senses_of(load_config(out if (out / "config.json").exists() else job.base_model()))
    if senses and (settings := processor_settings(model, senses)):
        write_settings(out, settings)


def _record_prompting(job: JobContext, out: Path) -> Prompting:
    """Returns how training began and ended a turn, and puts its stop tokens into the export's generation config."""
    # An adapter's folder may have neither of the files that name a model's stop tokens.
    names_them = (out / GENERATION_CONFIG).exists() or (out / "config.json").exists()
    source = out if names_them else job.base_model()
    tokenizer = load_tokenizer(source)
    model = job.spec.model
    template = ChatTemplate(tokenizer, model.chat_template_kwargs, model.use_chat_template)
    tokens = stop_tokens(source, tokenizer, template)
    write_stop_tokens(out, tokens)
    return Prompting(template.is_raw, sorted(tokens))
