"""Classes of neural networks, the kernels that learn them, and data to try them on."""

from kernpress.paper.networks.classes import Network, NetworkClass
from kernpress.paper.networks.embedding import Embedding
from kernpress.paper.networks.sphere import sphere_data

__all__ = ["Embedding", "Network", "NetworkClass", "sphere_data"]
