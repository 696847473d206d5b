"""The low-rank model of users: the network, the mixture μ, the likelihood and fitting."""
