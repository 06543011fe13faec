"""TRL's side of versus_trl. Prints a line of JSON with each step's seconds and lengths.

python -m benchmarks.trl_steps WORKLOAD STEPS SETTINGS_AS_JSON
"""

import json
import sys
import time
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.workloads import LEARNING_RATE, MODEL, PROMPTS, ROLLOUTS, WORKLOADS, reward


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.marks.append(time.perf_counter())

    on_train_begin = on_step_end


def main(name: str, steps: str, settings: str) -> None:
    workload, clock, chosen = WORKLOADS[name], Clock(), json.loads(settings)
    on_gpu = torch.cuda.is_available()
    with TemporaryDirectory() as scratch:
        config = GRPOConfig(
            output_dir=scratch,
            max_steps=int(steps),
            learning_rate=LEARNING_RATE,
            num_generations=ROLLOUTS,
            gradient_accumulation_steps=PROMPTS * ROLLOUTS // chosen["per_device_train_batch_size"],
            max_completion_length=workload.new_tokens,
            model_init_kwargs={"dtype": "float32"},
            bf16=on_gpu,
            use_cpu=not on_gpu,
            # No reference model, no padding beyond the longest row, no recomputation, and the fused optimizer.
            beta=0,
            pad_to_multiple_of=None,
            gradient_checkpointing=False,
            optim="adamw_torch_fused",
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **chosen,
        )
        rows = Dataset.from_list(workload.rows())
        trainer = GRPOTrainer(MODEL, reward, config, rows, callbacks=[clock])
        trainer.train()
    lengths = [log["completions/mean_length"] for log in trainer.state.log_history if "completions/mean_length" in log]
    seconds = [after - before for before, after in zip(clock.marks, clock.marks[1:], strict=False)]
    print(json.dumps({"seconds": seconds, "new_tokens": lengths}))


if __name__ == "__main__":
    main(*sys.argv[1:])
