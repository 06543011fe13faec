"""Trains with TRL's GRPO, and logs to Rollhouse. Needs `pip install trl`, ROLLHOUSE_URL and ROLLHOUSE_TOKEN.

python examples/trl_grpo.py [MODEL] [STEPS]
"""

import re
import sys

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from rollhouse.transformers import RollhouseCallback


def is_right(completions: list[list[dict[str, str]]], answer: list[int], **_: object) -> list[float]:
    replies = [re.findall(r"\d+", completion[-1]["content"]) for completion in completions]
    return [float(numbers[-1:] == [str(right)]) for numbers, right in zip(replies, answer, strict=True)]


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", steps: str = "12") -> None:
    sums = [
        {"prompt": [{"role": "user", "content": f"What is {a} + {b}?"}], "answer": a + b}
        for a in range(2, 20)
        for b in range(2, 20)
    ]
    config = GRPOConfig(
        output_dir="out/trl-grpo",
        max_steps=int(steps),
        learning_rate=2e-5,
        num_generations=8,
        per_device_train_batch_size=16,
        max_completion_length=16,
        logging_steps=1,
        bf16=False,
        gradient_checkpointing=False,
        report_to="none",
    )
    trainer = GRPOTrainer(model, is_right, config, Dataset.from_list(sums), callbacks=[RollhouseCallback("TRL GRPO")])
    trainer.train()


if __name__ == "__main__":
    main(*sys.argv[1:])
