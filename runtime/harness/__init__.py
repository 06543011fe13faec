"""The minimal agent loop and its tools. A harness sees messages, never tokens."""
