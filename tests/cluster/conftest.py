import pytest

from slatewise.cluster.connection import connect, private_nodes


@pytest.fixture(scope="module")
def two_nodes():
    """A real Ray cluster of two nodes on loopback, joined through RAY_ADDRESS."""
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    with private_nodes(), pytest.MonkeyPatch.context() as patch:
        nodes = Cluster(True, head_node_args={"include_dashboard": False})
        nodes.add_node()
        patch.setenv("RAY_ADDRESS", nodes.address)
        try:
            connect(2)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
