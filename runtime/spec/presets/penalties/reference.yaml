# The reference constants of the MiMo-V2.6 release, which are also each strategy's defaults.
- name: length
  mode: active
  strategy: {action: length}
- name: tool_call_error
  mode: active
  rule: {kind: tool_call_error}
  strategy: {action: signed}
