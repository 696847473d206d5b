"""Tasks × methods × seeds: the runs, the baselines and the report."""
