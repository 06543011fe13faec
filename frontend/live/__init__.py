"""The websockets. They carry news of a run, with cursors; the browser fetches the rest from the REST API."""
