# A coding arm: a patient shell and a patch tool, over the Responses protocol.
system_prompt: >-
  You are a coding agent in {cwd}. Look around and run things with the shell, and change files with apply_patch.
  A turn with no tool call ends your work.
tools: [bash, apply_patch]
tool_format: auto
protocol: responses
shell_timeout: 300
max_turns: 500
max_tool_output: 48000
