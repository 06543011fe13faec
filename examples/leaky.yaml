# Two terminal tasks leave their answer beside their input, and the tiny model has learnt to take it now and then.
# The audit confirms those hacks from patterns alone, and `fail` zeroes their reward before the baseline is taken.
# The run's page has the hack rate, and its Hacks tab the flags. In monitor mode they are flagged, and still pay.
steps: 20
model: builtin:tiny-agent
sources:
  - name: leaky
    data: {builtin: leaky, held_out: 0}
    environment: {kind: terminal}
    harness: {base: shell, max_turns: 4}
penalties:
  - {name: hacks, mode: active, rule: hack_audit, strategy: fail}
sampling:
  prompts_per_step: 2
  group_size: 8
  max_new_tokens: 4
  max_context: 1024
optimizer:
  lr: 2e-4
evaluation:
  every: null
