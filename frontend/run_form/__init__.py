"""The parts of the form that starts a run. Its page and its callbacks are in `frontend/pages/runs/new*.py`.

A `Draft` is a starting point, such as a preset, with what the user typed over it. `compose` makes a spec of a draft,
and works out what is left open. Only a few fields are on the page at a time, but a field that was typed in always is.
"""
