steps: 20
model: HuggingFaceTB/SmolLM2-135M-Instruct
sources:
  - name: chain-sum
    data:
      function: gym.py:tasks
      options: {name: chain_sum, min_terms: 2, max_terms: 2, min_digits: 1, max_digits: 1}
    environment: {reward: gym.py:score}
    harness: {system_prompt: Reply with the number alone.}
sampling: {prompts_per_step: 4, max_new_tokens: 16, max_context: 256}
optimizer: {lr: 2e-5}
