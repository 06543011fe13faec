# For visual tasks.
system_prompt: >-
  You build web pages. Deliver yours as dist/index.html under {cwd}. It is opened with no network, so it must hold
  all that it needs, and it must load with no error.
tools: [bash, read_file, write_file, edit_file]
tool_format: auto
max_turns: 100
max_tool_output: 40000
