"""Knowledge work: a workspace, MCP servers in a sidecar, and a rubric or a verifier."""
