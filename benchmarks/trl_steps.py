"""TRL's side of versus_trl. It makes a step for each line that it reads, and answers with a line of JSON.

python -m benchmarks.trl_steps WORKLOAD MODEL SETTINGS_AS_JSON
"""

import json
import os
import sys
import time
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.workloads import LEARNING_RATE, ROLLOUTS, WORKLOADS, add, reward

MOST_STEPS = 100


class OnRequest(TrainerCallback):
    """Holds the trainer between steps, and reports each step when it is logged."""

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._wait()

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        step = {
            "seconds": time.perf_counter() - self._started,
            "new_tokens": logs["completions/mean_length"],
            "fewest_new_tokens": logs["completions/min_length"],
            "most_new_tokens": logs["completions/max_length"],
            "tool_calls": logs.get("tools/call_frequency", 0),
        }
        print(json.dumps(step), file=sys.__stdout__, flush=True)
        self._wait()

    def _wait(self) -> None:
        if not sys.stdin.readline():
            sys.exit()
        self._started = time.perf_counter()


def main(name: str, model: str, settings: str) -> None:
    workload, chosen = WORKLOADS[name], json.loads(settings)
    torch.set_num_threads(int(os.environ["ROLLHOUSE_THREADS"]))
    on_gpu = torch.cuda.is_available()
    with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        config = GRPOConfig(
            output_dir=scratch,
            max_steps=MOST_STEPS,
            learning_rate=LEARNING_RATE,
            num_generations=ROLLOUTS,
            gradient_accumulation_steps=workload.prompts * ROLLOUTS // chosen["per_device_train_batch_size"],
            max_completion_length=workload.new_tokens,
            max_tool_calling_iterations=workload.turns - 1,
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
        tools = [add] if workload.turns > 1 else None
        GRPOTrainer(model, reward, config, rows, callbacks=[OnRequest()], tools=tools).train()


if __name__ == "__main__":
    main(*sys.argv[1:])
