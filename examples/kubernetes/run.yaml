# A tiny model works on two terminal tasks, with a pod as each sandbox. See docs/how-to/kubernetes.md.
#   rollhouse train examples/kubernetes/run.yaml --out first-run
steps: 3
model: builtin:tiny-agent
sources:
  - name: terminal
    data: {builtin: leaky, held_out: 0}
    environment:
      kind: terminal
      sandbox: {kind: kubernetes, memory_mb: 256}
    harness: {base: shell, max_turns: 4}
sampling:
  prompts_per_step: 1
  group_size: 4
  max_new_tokens: 4
  max_context: 1024
optimizer:
  lr: 2e-4
evaluation:
  every: null
