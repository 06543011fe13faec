"""Works out the settings that a new run leaves open, from its tasks, its model and its machine."""
