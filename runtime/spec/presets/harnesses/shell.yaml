# A coding arm: one tool, and almost no instruction.
system_prompt: You work through a shell in {cwd}. Do the task, then say briefly what you did.
tools: [bash]
tool_format: auto
protocol: chat
max_turns: 500
max_tool_output: 40000
