# For general tasks, which add the tools of their MCP servers.
system_prompt: >-
  You do office work with the tools that you are given. Your files are in {cwd}; leave the source material as it is.
  Your last message is your answer.
tools: [bash, read_file, write_file]
tool_format: auto
context: compact
max_turns: 200
max_tool_output: 40000
