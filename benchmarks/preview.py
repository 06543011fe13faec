"""Times the preview of one synthetic step of the published size, from its file, and prints a line of JSON."""

import json
import multiprocessing
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from runtime.credit.inputs import INTEGERS, StepInputs
from runtime.credit.preview import compare
from runtime.spec.penalties import Binding, named_set

GROUPS, GROUP_SIZE = 1568, 16
# All of them model turns, which is the worst case: other segments are not in the file.
SEGMENTS = 90
HIT_SHARE = 0.05
LENGTH, SIGNED = (Binding.model_validate(values) for values in named_set("reference"))
MASK = Binding.model_validate({"name": "garbled", "mode": "active", "rule": "garbled", "strategy": "mask"})


def write_step(url: str) -> None:
    random, count = np.random.default_rng(0), GROUPS * GROUP_SIZE
    group, turns = np.arange(count) // GROUP_SIZE, random.integers(50, 1500, (count, SEGMENTS))
    columns = {
        "group": group,
        "source": [f"source-{index % 25}" for index in group],
        "harness": [f"harness-{index % 23}" for index in group],
        "reward": (random.random(count) < random.random(GROUPS)[group]).astype(float),
        "input_tokens": random.integers(10_000, 60_000, count),
        "turn_tokens": pa.array(list(turns), INTEGERS),
        "turn_context": pa.array([np.arange(SEGMENTS) // 30] * count, INTEGERS),
    }
    inputs, ends = StepInputs(pa.table(columns)), turns.cumsum(axis=1)
    spans = np.stack([ends - turns, ends], axis=-1)
    for binding in (SIGNED, MASK):
        hit = random.random(turns.shape) < HIT_SHARE
        inputs = inputs.with_hits(binding.rule.key, [spans[row][hit[row]].tolist() for row in range(count)])
    inputs.write(url)


def main() -> None:
    with TemporaryDirectory() as folder:
        # In another process, so that making the file does not count towards this one's memory.
        maker = multiprocessing.get_context("spawn").Process(target=write_step, args=(url := f"{folder}/step.parquet",))
        maker.start()
        maker.join()
        started = time.perf_counter()
        current = [LENGTH, MASK, SIGNED.model_copy(update={"mode": "monitor"})]
        totals = compare(StepInputs.read(url), current, [LENGTH, MASK, SIGNED], SIGNED).totals
        result = {
            "seconds": round(time.perf_counter() - started, 2),
            "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),
            "file_mb": round(Path(url).stat().st_size / 1e6, 1),
        }
    print(json.dumps(result | {name: totals[name] for name in ("sequences", "tokens", "tokens_hit")}))


if __name__ == "__main__":
    main()
