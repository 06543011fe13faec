from tests.engines.megatron.trainers import start_trainer  # noqa: F401
