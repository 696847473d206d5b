"""Reading logs, and encoding their ids, features and history as requests are encoded."""
