# For answer tasks with arithmetic in them.
system_prompt: Use the calculator.
tools: [calc]
max_turns: 4
