from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.dual import DualNetwork
from tars_model.networks.pair import PairNetwork

Network = PairNetwork | DualNetwork


def load_network(checkpoint: Checkpoint, lean_up_to: int | None = None) -> Network:
    """In float32 on the CPU. With `lean_up_to`, through a lean pass for inputs up to that length, if there is one."""
    network = DualNetwork(checkpoint) if checkpoint.card.kind == "dual" else PairNetwork(checkpoint)
    if lean_up_to is not None:
        network.make_lean(lean_up_to)
    return network
