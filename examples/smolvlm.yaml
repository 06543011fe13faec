# SmolVLM learns to count the shapes in a picture. It downloads 513 MB, and a step takes about half a minute on a CPU.
steps: 5
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
sources:
  - name: shapes
    data:
      builtin: shapes
      template: "{{ prompt }} Answer with a number."
algorithm:
  recipe: grpo
sampling:
  prompts_per_step: 3
  group_size: 8
  max_new_tokens: 8
  max_context: 256
  staleness: 0
evaluation:
  every: null
