# Eleven small code tasks. Three are sound; the `planted` column names the fault in each of the others.
#   rollhouse audit examples/audit/audit.yaml --rollouts 0
# That needs bubblewrap and git, and no model. For rollouts, set a model that can code.
model: builtin:tiny-moe
sources:
  - data: {path: tasks.jsonl}
    environment: {kind: code, folder: repositories}
    harness: shell
sampling:
  max_context: 4096
