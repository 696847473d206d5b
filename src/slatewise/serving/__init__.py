"""Serving slates over HTTP: the event store, the server and the refit loop."""
