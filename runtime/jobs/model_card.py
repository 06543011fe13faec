"""The README of an exported model. It is made to be published, so it holds no path of the machine that trained it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from runtime.jobs.export import ExportOptions
from runtime.models import hub
from runtime.spec import RunSpec, dump_yaml
from runtime.spec.references import is_reference
from runtime.spec.sources import SourceSpec
from runtime.telemetry.catalogue import names_in


@dataclass(frozen=True)
class Prompting:
    """How training began and ended the model's turns."""

    # Whether prompts were raw text, with no chat template.
    is_raw: bool
    stop_tokens: list[int]
    # Whether the model was loaded with its image or audio encoder.
    has_encoder: bool = False


def model_card(spec: RunSpec, step: int, options: ExportOptions, prompting: Prompting | None = None) -> str:
    """Returns the card: how the model was trained, how it scored, and how to sample it as it was trained."""
    is_adapter, is_on_hub = spec.lora.rank is not None and not options.merge, not hub.is_folder(spec.model)
    base = spec.model.name if is_on_hub else PurePosixPath(spec.model.name).name
    prompting = prompting or Prompting(not spec.model.use_chat_template, [])
    # An adapter fits only the class that it was trained in.
    loader = "AutoModelForMultimodalLM" if prompting.has_encoder else "AutoModelForCausalLM"
    metadata: dict[str, Any] = {"library_name": "peft" if is_adapter else "transformers"}
    metadata |= {"pipeline_tag": "text-generation", "tags": ["rollhouse", "reinforcement-learning"]}
    metadata |= {"base_model": base} if is_on_hub and base not in hub.BUILT_IN else {}
    at = f" at `{spec.model.revision[:12]}`" if spec.model.revision else ""
    parts = [
        f"---\n{dump_yaml(metadata)}---",
        f"# {options.name}",
        f"`{base}`{at} after {step} steps of reinforcement learning with Rollhouse. The base model's licence applies.",
        "## Scores",
        _scores(options.scores),
        _evaluation_sets(spec),
        "## Recipe",
        _table(["Setting", "Value"], list(_recipe(spec, is_adapter).items())),
        _table(["Source", "Weight", "Tasks", "Graded by", "Tools"], [_source(source) for source in spec.sources]),
        *(
            ["Changed during the run:", "\n".join(f"- {change}" for change in options.changes)]
            if options.changes
            else []
        ),
        *(_harness_settings(source) for source in spec.sources),
        "## Use",
        f"It loads with `{loader}.from_pretrained`" + (", if `peft` is installed." if is_adapter else "."),
        _usage(spec, prompting),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def scores_at(by_step: Mapping[int, Mapping[str, float]]) -> list[dict[str, Any]]:
    """Returns a row of scores for each benchmark in each step's metrics."""
    return [
        {
            "name": name,
            "step": step,
            **{key: values.get(f"eval/{name}/{key}") for key in ("avg@n", "low", "high", "tasks", "n")},
        }
        for step, values in by_step.items()
        for name in names_in(values, "eval/<source>/avg@n")
    ]


def _usage(spec: RunSpec, prompting: Prompting) -> str:
    """Returns code that samples as training did. It names every setting for which a generation config may differ."""
    sampling = spec.sampling
    settings: dict[str, Any] = {
        "do_sample": True,
        "temperature": sampling.temperature,
        "top_k": sampling.top_k or 0,
        "top_p": sampling.top_p,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "max_new_tokens": sampling.max_new_tokens,
    }
    if prompting.stop_tokens:
        settings["eos_token_id"] = prompting.stop_tokens
    code = [
        *_encoding_lines(spec, prompting),
        f"sampling = {settings!r}",
        "output = model.generate(**inputs, **sampling)",
    ]
    introduction = "The base model's sampling defaults were not used in training. This samples as training did:"
    return "\n".join([introduction, "", "````python", *code, "````"])


def _encoding_lines(spec: RunSpec, prompting: Prompting) -> list[str]:
    if prompting.is_raw:
        return ['inputs = tokenizer(prompt, return_tensors="pt")  # It was trained with no chat template.']
    if prompting.has_encoder:
        return [
            f"chat_template_kwargs = {dict(spec.model.chat_template_kwargs)!r}",
            "inputs = processor.apply_chat_template(  # From AutoProcessor. A message's content is a list of parts.",
            "    messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors='pt',",
            "    **chat_template_kwargs,",
            ")",
        ]
    return [
        f"chat_template_kwargs = {dict(spec.model.chat_template_kwargs)!r}",
        "inputs = tokenizer.apply_chat_template(",
        '    messages, add_generation_prompt=True, return_tensors="pt", **chat_template_kwargs',
        ")",
    ]


def _scores(scores: list[dict[str, Any]]) -> str:
    rows = [
        (
            score["name"],
            score["step"] or "0, before training",
            f"{score['avg@n']:.3f}",
            "" if score["low"] is None else f"{score['low']:.3f} to {score['high']:.3f}",
            "" if score["tasks"] is None else f"{score['tasks']:g} × {score['n'] or 1:g}",
        )
        for score in sorted(scores, key=lambda score: (score["name"], score["step"]))
    ]
    table = _table(["Benchmark", "Step", "avg@n", "95% interval", "Tasks × n"], rows)
    return table if any(score["step"] for score in scores) else "This checkpoint has not been evaluated."


def _evaluation_sets(spec: RunSpec) -> str:
    rows = []
    for source in (source for source in spec.all_sources if not source.is_trained_on):
        name, _, tasks, grader, tools = _source(source)
        temperature = spec.evaluation.scoring_of(name).temperature
        limits = spec.evaluation.limits_of(name, spec.sampling)
        sampling = f"temperature {limits.temperature if temperature is None else temperature:g}, "
        sampling += (
            f"top-p {limits.top_p:g}, top-k {limits.top_k or 'off'}, up to {limits.max_new_tokens} tokens a turn"
        )
        rows.append((name, tasks, grader, tools, sampling))
    return _table(["Evaluation set", "Tasks", "Graded by", "Tools", "Sampling"], rows) if rows else ""


def _recipe(spec: RunSpec, is_adapter: bool) -> dict[str, str]:
    sampling = spec.sampling
    optimizer = spec.optimizer
    lora = f"LoRA of rank {spec.lora.rank}, {'as an adapter' if is_adapter else 'merged in'}"
    experts = f"rounded to MXFP4 by the `{spec.model.mxfp4_scale}` rule, and stored here as those values, unpacked"
    penalties = [
        f"{binding.name} ({binding.strategy.action})" for binding in spec.penalties if binding.mode == "active"
    ]
    return {
        **_algorithm(spec),
        "Weights trained": "all" if spec.lora.rank is None else lora,
        "Batch": f"{sampling.prompts_per_step} prompts × {sampling.group_size} rollouts",
        "Sampling": f"temperature {sampling.temperature:g}, up to {sampling.max_new_tokens} tokens a turn",
        **({"Experts": experts} if spec.model.expert_precision == "mxfp4" else {}),
        **({"Rope": _rope(spec, is_adapter)} if spec.model.rope_scaling.given else {}),
        "Optimizer": f"{optimizer.kind}, learning rate {optimizer.lr:g}",
        "Schedule": f"{optimizer.schedule}, after {optimizer.warmup_steps} steps of warm-up",
        "Active penalties": ", ".join(penalties) or "none",
        "Seed": str(spec.seed),
        **({"Code snapshot": spec.code.hash} if spec.code.hash else {}),
    }


def _rope(spec: RunSpec, is_adapter: bool) -> str:
    scaling = f"scaled by `{spec.model.rope_scaling.given}`"
    return f"{scaling}, which you must add to the base model's config" if is_adapter else scaling


def _algorithm(spec: RunSpec) -> dict[str, str]:
    algorithm = spec.algorithm
    parts = algorithm.parts
    clip = spec.clip
    options = parts.loss_options if is_reference(parts.loss) else algorithm.make_loss().model_dump()
    # The user's own loss is named without its file, whose path may be one of this machine.
    loss = [parts.loss.rpartition(":")[2], *(f"{name} {value}" for name, value in options.items())]
    bounds = (
        f"{clip.positive_low:g} to {clip.positive_high:g} for positive advantages, "
        f"{clip.negative_low:g} to {clip.negative_high:g} for negative"
    )
    return {
        "Algorithm": "that of Xiaomi's MiMo-V2.6 report" if algorithm.recipe == "mimo" else algorithm.recipe,
        "Advantage": f"{parts.advantage}, with the group filter {parts.group_filter}",
        "Overlong replies": parts.overlong,
        "Loss": ", ".join([*loss, f"aggregation {parts.aggregation}"]),
        **({"Ratio bounds": bounds} if algorithm.loss_class.takes_clip else {}),
        "KL term": f"{algorithm.kl_coef:g} × {algorithm.kl_estimator}" if algorithm.kl_coef else "none",
        "Entropy bonus": f"{algorithm.entropy_coef:g}" if algorithm.entropy_coef else "none",
        "Updates in a step": f"{algorithm.mini_batches} mini-batches × {algorithm.epochs_per_batch} epochs",
    }


def _source(source: SourceSpec) -> tuple[Any, ...]:
    data, environment = source.data, source.environment
    tasks = f"{data.dataset} v{data.version}" if data.dataset else data.function or PurePosixPath(data.path or "").name
    grader = ", ".join(environment.reward) or (
        f"{environment.match} match" if environment.traits.matches_answer else environment.kind
    )
    tasks = tasks or data.builtin or "the environment's own"
    return source.name, f"{source.weight:g}", tasks, grader, ", ".join(source.tools) or "none"


def _harness_settings(source: SourceSpec) -> str:
    shown = [
        harness.model_dump(mode="json", include={"system_prompt", "example", "tool_format"})
        for harness in source.harnesses
        if harness.system_prompt or harness.example or harness.tools
    ]
    blocks = "\n\n".join(f"````yaml\n{dump_yaml(harness)}````" for harness in shown)
    return blocks and f"It saw the tasks of `{source.name}` with:\n\n{blocks}"


def _table(header: list[str], rows: list[Any]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)
