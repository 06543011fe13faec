# One GPU of 24 GB or more: all weights of a 0.6B model learn to use a calculator. The two engines take turns on it.
# Not yet run on a GPU. `rollhouse plan examples/one-gpu.yaml` estimates its memory.
#
#   rollhouse runs start examples/one-gpu.yaml
steps: 100
gpu_memory: 24
model:
  name: Qwen/Qwen3-0.6B
  device: cuda
sources:
  - name: problems
    data: {builtin: word-problems, held_out: 0.1}
    harness: {tools: [calc], max_turns: 4}
sampling:
  prompts_per_step: 16
  group_size: 8
  max_new_tokens: 1024
  max_context: 4096
inference:
  max_batch: 64
  cache_tokens: 65536
trainer:
  micro_batch_tokens: 4096
  activation_checkpointing: true
