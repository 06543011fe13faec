"""The built-in engine and trainer in one process, for a run in which they take turns on one machine's CPU."""

from pathlib import Path

from runtime.distributed.payloads import PayloadStore
from runtime.inference.torch.engine import Loan, TorchEngine
from runtime.spec import RunSpec
from runtime.training.torch.trainer import TorchTrainer


class Colocated:
    """An engine and a trainer that share their libraries, their threads, and the memory that either has freed.

    They also share one copy of the weights, unless the trainer has adapters, which the engine needs merged.
    """

    def __init__(self, spec: RunSpec, model_folder: Path, store: PayloadStore) -> None:
        self.trainer = TorchTrainer(spec, model_folder, store)
        weights = None if spec.lora.rank else self.trainer.lend_weights
        self.engine = TorchEngine(spec, model_folder, Loan(self.trainer.thread, weights))
