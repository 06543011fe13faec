"""Takes a batch of events and hands each to its app, in one transaction with the cursor."""
