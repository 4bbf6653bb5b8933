from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.dual import DualNetwork
from tars_model.networks.pair import PairNetwork
from tars_model.networks.split import SplitNetwork

Network = PairNetwork | DualNetwork
NETWORKS: dict[str, type[Network]] = {"dual": DualNetwork, "split": SplitNetwork}


def load_network(checkpoint: Checkpoint, lean_up_to: int | None = None) -> Network:
    """In float32 on the CPU. With `lean_up_to`, through a lean pass for inputs up to that length, if there is one."""
    network = NETWORKS.get(checkpoint.card.kind, PairNetwork)(checkpoint)
    if lean_up_to is not None:
        network.make_lean(lean_up_to)
    return network
