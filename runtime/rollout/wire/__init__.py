"""The gateway as agents meet it: OpenAI Chat Completions, OpenAI Responses and Anthropic Messages."""
