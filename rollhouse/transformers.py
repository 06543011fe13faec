"""A callback for the `transformers` Trainer, and so for TRL's trainers."""

from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from rollhouse.logger import Logger, unused_folder

# TRL's names for what the published run log also has. Under ours, they get a definition and overlay our own runs.
TRL_TAGS = {
    "reward": "critic/rewards/mean",
    "entropy": "actor/entropy_loss",
    "loss": "actor/pg_loss",
    "grad_norm": "actor/grad_norm",
    "learning_rate": "actor/lr",
    "completions/mean_length": "ctx_response_length/mean",
    "completions/clipped_ratio": "ctx_total_length/clip_ratio",
    "step_time": "timing_s/step",
}


class RollhouseCallback(TrainerCallback):
    """Events wait under the trainer's `output_dir`. Resuming from a checkpoint there goes on with the same run."""

    def __init__(
        self, name: str | None = None, url: str | None = None, token: str | None = None, source: str = "main"
    ) -> None:
        """`source` names the source of a Rollhouse run whose raw reward this run's is to overlay."""
        self._name, self._url, self._token = name, url, token
        # These are logged a second time. TRL filters no group, so its reward is also the raw one.
        self._copied_tags = {"reward": f"reward/{source}/mean", "kl": "actor/kl_loss"}
        self.logger: Logger | None = None
        self._tokens_seen: float | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        output = Path(args.output_dir)
        earlier = sorted(output.glob("rollhouse-*"), key=lambda folder: folder.stat().st_mtime)
        folder = earlier[-1] if earlier and state.global_step else unused_folder(output, "rollhouse")
        name = self._name or args.run_name or output.name
        self.logger = Logger(name, self._url, self._token, folder, state.global_step)
        self._tokens_seen = None if state.global_step else 0

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if self.logger is None:
            return
        values = {TRL_TAGS.get(tag, tag): value for tag, value in logs.items()} if "reward" in logs else dict(logs)
        if "reward" in logs:
            values |= {ours: logs[tag] for tag, ours in self._copied_tags.items() if tag in logs}
        if "num_tokens" in logs:  # TRL counts from the start of the run.
            if self._tokens_seen is not None:
                values["perf/total_num_tokens"] = logs["num_tokens"] - self._tokens_seen
            self._tokens_seen = logs["num_tokens"]
        self.logger.log(values, state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # With several processes only this one would hear of it, and the others would wait for it for ever.
        if self.logger and self.logger.should_stop and args.world_size == 1:
            control.should_training_stop = control.should_save = True

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.logger:
            self.logger.finish("stopped" if self.logger.should_stop else "finished")
            self.logger = None
