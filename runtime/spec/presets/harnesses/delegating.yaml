# A shell and a sub-agent. It suits evaluation on a harness that was not trained on.
system_prompt: You work in {cwd}. Hand long searches to a sub-agent, so that your own dialogue stays short.
tools: [bash, subagent]
tool_format: auto
max_turns: 500
max_tool_output: 40000
