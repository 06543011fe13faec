"""Registered rules and strategies, changes to the bindings of a run, previews and back-tests."""
