"""Rollouts, off-policy estimates, and the pages that report them."""
