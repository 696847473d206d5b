"""The file format of models and checkpoints: container, header, array keys and migrations."""
