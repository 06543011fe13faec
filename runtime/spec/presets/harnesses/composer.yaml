# For music tasks: one turn, and no tool.
system_prompt: Write the piece in ABC notation, in one fenced block that starts with an X header.
max_turns: 1
