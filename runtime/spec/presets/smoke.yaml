# A tiny MoE, made on the spot, guesses at small sums. It shows that every part works, in seconds and with no download.
steps: 60
model:
  name: builtin:tiny-moe
sources:
  - name: sums
    data:
      builtin: tiny-sums
      held_out: 0.2
    harness:
      tools: [calc]
      max_turns: 2
penalties:
  - name: tool_call_error
    mode: monitor
    rule: {kind: tool_call_error}
    strategy: {action: signed}
sampling:
  prompts_per_step: 4
  group_size: 8
  max_new_tokens: 12
  max_context: 512
optimizer:
  lr: 5e-5
evaluation:
  every: 10
  rollouts: 2
checkpoint:
  every: 10
