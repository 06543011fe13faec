from runtime.credit.batch import Credit
from runtime.spec import RunSpec


def plan_batch(credits: list[Credit], spec: RunSpec, version: int) -> list[Credit]:
    """Runs in the driver, on metadata alone. `version` is that of the weights that are to be updated."""
    return credits
