# A real mixture of experts on a laptop: IBM's Granite 3.1 1B-A400M, with 24 layers of 32 experts, does sums in its head.
# LoRA trains the attention, the router is frozen, and each token is trained on the experts that sampled it.
# It needs about 14 GB of memory. The run's page shows the experts' loads.
#
#   rollhouse runs start examples/granite-moe.yaml
steps: 6
model:
  name: ibm-granite/granite-3.1-1b-a400m-instruct
sources:
  - name: word-problems
    data:
      builtin: word-problems
    harness:
      system_prompt: Reply with the number only.
      example:
        - {role: user, content: "Sam has 12 pens and gets 30 more. How many pens does Sam have?"}
        - {role: assistant, content: "42"}
      max_turns: 1
sampling:
  prompts_per_step: 2
  group_size: 4
  top_p: 0.97
  max_new_tokens: 8
  max_context: 256
  budget: 6
  staleness: 0
lora:
  rank: 16
  targets: [q_proj, k_proj, v_proj, o_proj]
optimizer:
  lr: 1e-4
evaluation:
  every: null
inference:
  cache_tokens: 2048
trainer:
  micro_batch_tokens: 256
  routing_replay: "on"
