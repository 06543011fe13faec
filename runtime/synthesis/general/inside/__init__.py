"""Programs that run only in a sandbox, beside the code that a model wrote."""
