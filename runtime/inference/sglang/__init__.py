"""SGLang servers, spoken to over HTTP. Nothing here imports SGLang, which has a Python of its own."""
