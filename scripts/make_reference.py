"""Writes the pages of the docs that are made from the code.

python -m scripts.make_reference FOLDER
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from runtime import plugins
from runtime.inference.sglang.lora import LAYERS_OF
from runtime.models import rope
from runtime.models.families import FAMILIES, Family
from runtime.spec import RunSpec
from runtime.spec.evaluation import EvaluationSetSpec, EvaluationSpec
from runtime.spec.fields import Setting, sections_of, settings_of
from runtime.spec.penalties import STRATEGIES, Binding
from runtime.telemetry.catalogue import CATALOGUE, KINDS
from runtime.training.megatron import backend as megatron

NOTE = "<!-- Made by `make docs` from {source}. Edit that, not this. -->"
SPEC_INTRODUCTION = """\
This page lists every setting of a spec, which is the YAML or JSON that describes a run. Spec files, the REST API and
the new-run form all take the same settings. Only `model` and `sources` are required, and an unknown key is refused.

```yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
sources:
  - data: {path: problems.csv}
```

Relative paths start from the spec's folder. `--set` and the API's `overrides` take dotted paths, such as
`optimizer.lr=1e-5` or `sources.0.harness.max_turns=3`. The [glossary](../concepts/glossary.md) defines the terms that
are used below."""
METRICS_INTRODUCTION = """\
This page defines every metric that a run logs. A metric's name is called its tag. Tags have the same names as in
Xiaomi's published MiMo-V2.6 run log, where that log has the metric. A word in angle brackets, such as `<source>`,
stands for a name from your spec.

A rollout passes when its reward reaches the source's
[pass mark](../how-to/rewards-and-tools.md#what-counts-as-a-pass). Invalid rollouts are left out of every pass rate
and reward. The [glossary](../concepts/glossary.md) defines the other terms."""

RULES_INTRODUCTION = """\
This page lists the built-in rules and strategies, with their settings. A rule detects a behaviour in a rollout, a
strategy says what a detection does to training, and a binding joins the two in a run.
[Penalties](../how-to/penalties.md) explains how to use them, and
[the recipe](../concepts/recipe.md) has the equations."""
FAMILIES_INTRODUCTION = """\
This page says what each family of models does in each engine. A model's family is the `model_type` in its
`config.json`. What the table calls refused stops a run before launch, with the cure. All of it has been tested with
tiny models on a CPU, and [never on a GPU](../results/what-has-run-where.md)."""
FAMILIES_NOTES = """\
- The built-in trainer and FSDP2 take the same families. With shared prefixes, the common start of a group's dialogues
  is computed once.
- A recurrent state cannot be wound back. So the built-in engine reuses a prefix of Qwen3.5 only at the end of a prompt
  or of a turn, and the trainer computes each dialogue by itself.
- `inference.kind: auto` gives SGLang only the families that are tested on it. You can name it for another, and the
  [first update](../how-to/sglang.md#how-an-update-is-checked) then stops the run if SGLang skips a weight.
- [Images and audio](../how-to/images-and-audio.md) work in the built-in engine and trainer, and those of Qwen3.5 on
  SGLang too. Of Gemma 3, only the language model is used, and
  [an export](../how-to/checkpoints.md#talking-and-exporting) keeps the other tensors.
- gpt-oss and MiMo-V2-Flash are published quantised, so
  [convert](../how-to/checkpoints.md#converting-fp8-and-mxfp4) them first.
- Encoders and encoder-decoder models are refused."""


def spec_page() -> str:
    """Returns the page that lists every setting of a spec."""
    parts = [NOTE.format(source="runtime/spec"), "# Run spec", SPEC_INTRODUCTION, *_sections(RunSpec, "")]
    return "\n\n".join(parts) + "\n"


def metrics_page() -> str:
    """Returns the page that defines every metric tag."""
    rows = [[f"`{entry.tag}`", entry.title, entry.unit, entry.kind, entry.meaning] for entry in CATALOGUE]
    parts = [NOTE.format(source="runtime/telemetry/definitions"), "# Metrics", METRICS_INTRODUCTION]
    parts.append(_table(["Kind", "Meaning"], [[kind, meaning] for kind, meaning in KINDS.items()]))
    parts.append(_table(["Tag", "Name", "Unit", "Kind", "Meaning"], rows))
    return "\n\n".join(parts) + "\n"


def rules_page() -> str:
    """Returns the page that lists the built-in rules and strategies."""
    parts = [NOTE.format(source="runtime/rules/builtin.py and runtime/spec/penalties.py"), "# Rules and strategies"]
    parts += [RULES_INTRODUCTION, "## A binding", _settings_table(Binding)]
    rules = {kind: plugins.RULES.load(kind) for kind in plugins.RULES.built_in}
    for title, key, schemas in (("Rules", "kind", rules), ("Strategies", "action", STRATEGIES)):
        parts.append(f"## {title}")
        for name, schema in schemas.items():
            parts += [f"### `{key}: {name}`", " ".join(str(schema.__doc__).split()), _settings_table(schema, skip=key)]
    return "\n\n".join(part for part in parts if part) + "\n"


def families_page() -> str:
    """Returns the page that says what each family of models does in each engine."""
    header = ["Family", "`model_type`", "Built-in engine", "Built-in trainer", "Megatron", "SGLang"]
    header += ["Routing replay", "`model.rope_scaling`", "Beside text"]
    other = ["Any other", "", "One stream at a time", "Padded rows", "Refused", "Not tested", "Refused", "Refused"]
    other.append("Nothing")
    table = _table(header, [*map(_family_row, FAMILIES), other])
    parts = [NOTE.format(source="runtime/models/families.py"), "# Model families", FAMILIES_INTRODUCTION]
    return "\n\n".join([*parts, table, FAMILIES_NOTES]) + "\n"


PAGES = {
    "reference/spec.md": spec_page,
    "reference/rules.md": rules_page,
    "reference/metrics.md": metrics_page,
    "reference/families.md": families_page,
}


def _family_row(family: Family) -> list[str]:
    model_type = family.model_types[0]
    lora = "as an adapter" if model_type in LAYERS_OF else "merged"
    return [
        family.name,
        ", ".join(f"`{name}`" for name in family.model_types),
        "Batched",
        "Padded rows" if family.is_recurrent else "Shared prefixes",
        "Yes" if model_type in megatron.FAMILIES else "Refused",
        f"Yes, with LoRA {lora}" if family.is_tested_on_sglang else "Not tested",
        "Yes" if family.replays_routes else "It has no experts",
        "Yes" if model_type in rope.FAMILIES else "Refused",
        {"image": "Images", "audio": "Audio"}[family.senses.kind] if family.senses else "Nothing",
    ]


def _sections(section: type[BaseModel], path: str) -> Iterator[str]:
    yield f"## `{path}`" if path else "## Top level"
    if section.__doc__:
        yield section.__doc__.strip()
    yield _settings_table(section)
    for key, inner in sections_of(section).items():
        yield from _sections(inner, f"{path}.{key}".lstrip(".") + (".N" if key == "sources" else ""))
    if section is EvaluationSpec:
        # Its blocks are a source's, which the page has described already.
        yield f"## `{path}.sets.N`"
        yield str(EvaluationSetSpec.__doc__)
        yield _settings_table(EvaluationSetSpec)


def _settings_table(section: type[BaseModel], skip: str = "") -> str:
    rows = [[f"`{s.key}`", _values(s), _default(s), s.help] for s in settings_of(section) if s.key != skip]
    return _table(["Key", "Values", "Default", "Meaning"], rows) if rows else ""


def _values(setting: Setting) -> str:
    choices = ", ".join(f"`{choice}`" for choice in setting.choices)
    names = {"choice": choices, "choices": f"any of {choices}", "long text": "text", "words": "list", "blocks": "YAML"}
    return " ".join([names.get(setting.kind, setting.kind), ", ".join(setting.bounds)]).strip()


def _default(setting: Setting) -> str:
    if setting.required:
        return "required"
    if setting.default is None:
        return "none"
    unquoted = json.dumps(setting.default).strip('"')
    return f"`{unquoted}`"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(sys.argv[1], name).write_text(page())
