"""Named parts that a spec can ask for: the built-in ones, and those that installed packages add as entry points."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from runtime.errors import suggest


@dataclass
class Registry:
    """The parts of one kind, by name. It holds import paths, so that checking a spec imports nothing heavy."""

    # The entry-point group in which installed packages add theirs.
    group: str
    noun: str
    built_in: dict[str, str]
    # The import path for a name that is not registered, if the registry has such a default.
    default: str | None = None

    @cached_property
    def paths(self) -> dict[str, str]:
        """The import path of each part. A package cannot replace a built-in one."""
        return {point.name: point.value for point in entry_points(group=self.group)} | self.built_in

    def check(self, name: str) -> str:
        """Returns the name, or raises a ValueError that suggests the nearest registered one."""
        if name not in self.paths:
            raise ValueError(f"there is no {self.noun} named '{name}'. {suggest(name, self.paths)}")
        return name

    def load(self, name: str) -> Any:
        """Imports the part of this name, and returns it."""
        return resolve_name(self.paths.get(name, self.default) if self.default else self.paths[name])


TOOLS = Registry(
    "rollhouse.tools",
    "tool",
    {
        "calc": "runtime.harness.calculator:Calculator",
        "bash": "runtime.harness.tools.shell:Bash",
        "apply_patch": "runtime.harness.tools.patch:ApplyPatch",
        "read_file": "runtime.harness.tools.files:ReadFile",
        "write_file": "runtime.harness.tools.files:WriteFile",
        "edit_file": "runtime.harness.tools.files:EditFile",
        "grep": "runtime.harness.tools.shell:Grep",
        "glob": "runtime.harness.tools.shell:Glob",
        "view_image": "runtime.harness.tools.images:ViewImage",
        "screenshot": "runtime.harness.tools.images:Screenshot",
        "todo": "runtime.harness.tools.planning:Todo",
        "subagent": "runtime.harness.tools.planning:SubAgent",
    },
)
TOOL_FORMATS = Registry(
    "rollhouse.tool_formats",
    "tool-call format",
    {
        "plain": "runtime.rollout.formats.plain:PlainFormat",
        # The loader puts another in its place if the model's template has one.
        "auto": "runtime.rollout.formats.plain:PlainFormat",
        "hermes": "runtime.rollout.formats.tagged:HermesFormat",
        "qwen3-coder": "runtime.rollout.formats.tagged:QwenCoderFormat",
        "granite": "runtime.rollout.formats.tagged:GraniteFormat",
        "mimo": "runtime.rollout.formats.tagged:MimoFormat",
        "glm": "runtime.rollout.formats.tagged:GlmFormat",
        "harmony": "runtime.rollout.formats.json_calls:HarmonyFormat",
        "mistral": "runtime.rollout.formats.json_calls:MistralFormat",
        "gemma": "runtime.rollout.formats.json_calls:GemmaFormat",
        "deepseek-v3": "runtime.rollout.formats.json_calls:DeepSeekV3Format",
        "deepseek-v3.1": "runtime.rollout.formats.json_calls:DeepSeekV31Format",
        "deepseek-dsml": "runtime.rollout.formats.tagged:DsmlFormat",
        "lfm": "runtime.rollout.formats.response_templates:LfmFormat",
        "olmo": "runtime.rollout.formats.response_templates:OlmoFormat",
        "muse": "runtime.rollout.formats.tagged:MuseFormat",
        "inkling": "runtime.rollout.formats.json_calls:InklingFormat",
        "llama3": "runtime.rollout.formats.json_calls:LlamaFormat",
    },
)
ENVIRONMENTS = Registry(
    "rollhouse.environments",
    "environment",
    {
        "answer": "runtime.environments.answer:AnswerEnvironment",
        "judge": "runtime.environments.judge:JudgeEnvironment",
        "none": "runtime.environments.ungraded:Ungraded",
        "unit-tests": "runtime.environments.unit_tests.environment:UnitTestsEnvironment",
        "code": "runtime.environments.code.environment:CodeEnvironment",
        "terminal": "runtime.environments.terminal.environment:TerminalEnvironment",
        "general": "runtime.environments.general.environment:GeneralEnvironment",
        "visual": "runtime.environments.visual.environment:VisualEnvironment",
        "cyber": "runtime.environments.cyber.environment:CyberEnvironment",
        "music": "runtime.environments.music.environment:MusicEnvironment",
        "openenv": "runtime.environments.openenv.environment:OpenEnvEnvironment",
        "verifiers": "runtime.environments.verifiers.environment:VerifiersEnvironment",
        "lab": "runtime.demo.lab.environment:LabEnvironment",
    },
)
RULES = Registry(
    "rollhouse.rules",
    "rule",
    {
        "tool_call_error": "runtime.rules.builtin:ToolCallError",
        "malformed_call": "runtime.rules.builtin:MalformedCall",
        "unknown_tool": "runtime.rules.builtin:UnknownTool",
        "repetition": "runtime.rules.builtin:Repetition",
        "garbled": "runtime.rules.builtin:Garbled",
        "overlong": "runtime.rules.builtin:Overlong",
        "infrastructure_failure": "runtime.rules.builtin:InfrastructureFailure",
        "regex": "runtime.rules.builtin:Regex",
        "guard": "runtime.rules.guard:Guard",
        "hack_audit": "runtime.rules.hacks:HackAudit",
        "patch_ranker": "runtime.rules.rankers:PatchRanker",
        "judge_ranker": "runtime.rules.rankers:JudgeRanker",
        "rubrics": "runtime.rules.rubrics:RubricGrader",
        "visual_ranker": "runtime.rules.visual:VisualRanker",
        "function": "runtime.rules.builtin:OwnFunction",
        "judge": "runtime.rules.builtin:ModelJudge",
    },
)
INFERENCE_ENGINES = Registry(
    "rollhouse.inference_engines",
    "inference engine",
    {"torch": "runtime.inference.torch.engine:TorchEngine", "sglang": "runtime.inference.sglang.engine:SglangEngine"},
)
TRAINERS = Registry(
    "rollhouse.trainers",
    "trainer",
    {
        "torch": "runtime.training.torch.trainer:make_trainer",
        "megatron": "runtime.training.megatron.trainer:MegatronTrainer",
    },
)
# A back end describes the engine or trainer of the same name, and imports no torch. A plugin that registers none was
# written for the first release, and `open_engine` or `open_trainer` adapts it.
INFERENCE_BACKENDS = Registry(
    "rollhouse.inference_backends",
    "inference back end",
    {
        "torch": "runtime.inference.torch.backend:TorchInferenceBackend",
        "sglang": "runtime.inference.sglang.backend:SglangBackend",
    },
    default="runtime.inference.backend:InferenceBackend",
)
TRAINER_BACKENDS = Registry(
    "rollhouse.trainer_backends",
    "trainer back end",
    {
        "torch": "runtime.training.torch.backend:TorchBackend",
        "megatron": "runtime.training.megatron.backend:MegatronBackend",
    },
    default="runtime.training.opening:AdaptedTrainerBackend",
)
LOSSES = Registry(
    "rollhouse.losses",
    "loss",
    {
        "four-bound-mask": "runtime.training.losses.four_bound_mask:FourBoundMask",
        "ppo": "runtime.training.losses.ppo:PpoClip",
        "cispo": "runtime.training.losses.cispo:Cispo",
        "gspo": "runtime.training.losses.gspo:Gspo",
    },
)
# The class of a loss that is named as `file.py:function`.
OWN_LOSS = "runtime.training.losses.own:OwnLoss"
