# An outside agent, unmodified. Install it beside Rollhouse: pip install mini-swe-agent
command: |
  export MSWEA_CONFIGURED=true MSWEA_COST_TRACKING=ignore_errors MSWEA_GLOBAL_CONFIG_DIR=/tmp/mini
  export LITELLM_LOCAL_MODEL_COST_MAP=True
  python -m minisweagent --model openai/policy --yolo --exit-immediately --task "$(cat "$TASK_FILE")"
mounts: [python]
tool_format: auto
max_turns: 500
