"""Loads the network that a checkpoint's kind calls for."""

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.dual import DualNetwork
from tars_model.networks.pair import PairNetwork
from tars_model.networks.split import SplitNetwork

Network = PairNetwork | DualNetwork
NETWORKS: dict[str, type[Network]] = {"dual": DualNetwork, "cascade": DualNetwork, "split": SplitNetwork}


def load_network(checkpoint: Checkpoint, lean_up_to: int | None = None) -> Network:
    """Load a network in float32 on the CPU, with a lean pass for inputs of up to `lean_up_to` tokens if given."""
    network = NETWORKS.get(checkpoint.card.kind, PairNetwork)(checkpoint)
    if lean_up_to is not None:
        network.make_lean(lean_up_to)
    return network
