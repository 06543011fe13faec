# A coding arm: tools for files, a to-do list, and compaction.
system_prompt: >-
  Your project is in {cwd}. If the task has several parts, put them on your to-do list and keep it current.
  Answer when all are done.
tools: [bash, read_file, write_file, edit_file, grep, glob, todo]
tool_format: auto
protocol: chat
context: compact
max_turns: 500
max_tool_output: 50000
