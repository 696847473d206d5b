"""Choice models, exact slate solvers and the probe: pure functions of arrays."""
