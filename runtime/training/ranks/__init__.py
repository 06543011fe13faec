"""A trainer in several processes, one for each device. FSDP2 and Megatron differ only in their `ShardedModel`."""
