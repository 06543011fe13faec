"""Makes general tasks with a registered model: first workspaces, and then the tasks that each of them allows."""
