# A tiny vision model, made on the spot, learns to count the shapes in a picture. It starts by guessing, and needs no download.
steps: 30
model:
  name: builtin:tiny-vision
sources:
  - name: shapes
    data:
      builtin: shapes
      held_out: 0.1
sampling:
  prompts_per_step: 16
  group_size: 8
  max_new_tokens: 4
  max_context: 128
optimizer:
  lr: 5e-4
evaluation:
  every: 10
  rollouts: 1
  max_tasks: 200
checkpoint:
  every: 10
