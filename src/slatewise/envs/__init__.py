"""Simulators, adapters to outside ones, and one way to step any of them."""
