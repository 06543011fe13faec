# SmolLM2-135M-Instruct learns to solve word problems with a calculator, over two turns.
steps: 30
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
sources:
  - name: word-problems
    data:
      builtin: word-problems
    harness:
      system_prompt: Use the calculator.
      example:
        - {role: user, content: "Sam has 12 pens and gets 30 more. How many pens does Sam have?"}
        - {role: assistant, content: "calc(12+30)"}
        - {role: tool, content: "42"}
        - {role: assistant, content: "42"}
      tools: [calc]
      max_turns: 2
    schedule:
      tokens: 150
sampling:
  prompts_per_step: 4
  group_size: 8
  max_new_tokens: 24
  max_context: 512
  budget: 3
  staleness: 0
optimizer:
  lr: 2e-5
evaluation:
  every: 5
  max_tasks: 96
  target: 0.9
inference:
  cache_tokens: 12288
trainer:
  micro_batch_tokens: 512
