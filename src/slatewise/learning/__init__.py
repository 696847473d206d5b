"""The bonus, planning, exploration and the learning loop."""
