"""Defaults that the command shows in its help, kept apart so that help imports nothing heavy."""

DEFAULT_DISCOUNT = 0.998
DEFAULT_STEPS = 50_000
EXPLORATIONS = ("ucb", "paper", "epsilon", "boltzmann", "none")
