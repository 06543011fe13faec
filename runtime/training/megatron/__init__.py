"""The trainer for large models: megatron-core's layers and schedules, with Rollhouse's loss and optimizers."""
