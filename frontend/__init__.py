"""The Dash app. Pages are Python; whatever moves live is a client-side module in `assets/`."""
