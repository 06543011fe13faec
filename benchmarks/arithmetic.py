"""The least time that a step's matrix products could take on this machine."""

from itertools import product
from time import perf_counter

import torch

from benchmarks.workloads import MODEL
from runtime.models.hub import read_config
from runtime.models.matmul import linear
from runtime.models.shape import Shape
from runtime.spec.schema import ModelSpec

SIZE = 1536
TRIES = 20


def operations_a_second(threads: int) -> float:
    """Returns the rate of one large product at its best, with either of torch's libraries and either layout."""
    torch.set_num_threads(threads)
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    matrix, times = torch.randn(SIZE, SIZE, device=device, dtype=dtype), []
    for _, multiply, weight in product(range(TRIES), (linear, torch.nn.functional.linear), (matrix, matrix.T)):
        started = perf_counter()
        multiply(matrix, weight)[0, 0].item()
        times.append(perf_counter() - started)
    return 2 * SIZE**3 / min(times)


def operations_of_a_step(positions: float, sampled: float) -> float:
    """Counts the operations in a step's products with the weights. Attention's own products are left out.

    Each distinct position passes the layers once to be sampled, and three times over to be trained. So does each
    sampled token the output layer.
    """
    config = read_config(ModelSpec(name=MODEL))
    shape = Shape.of(config)
    head = shape.vocabulary * shape.hidden
    layers = shape.dense - head * (1 if config["tie_word_embeddings"] else 2)
    return 4 * 2 * (layers * positions + head * sampled)
