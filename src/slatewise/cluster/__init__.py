"""Work spread over Ray, on this machine or the cluster at RAY_ADDRESS. Ray loads on first use."""

from slatewise.cluster.tasks import completed, map
from slatewise.cluster.vector import remote_vector

__all__ = ["completed", "map", "remote_vector"]
