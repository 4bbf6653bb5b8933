"""Finds out, before any work, whether all nodes see the same local paths."""

import os
from collections.abc import Mapping

import ray

from pipeline.storage.path import StoragePath
from tars_model.errors import InputError

ANSWER_SECONDS = 60


def require_shared(probes: Mapping[StoragePath, str]) -> None:
    """Raise if a node cannot see one of `probes`, which are local files with a name for each in a message.

    Nodes that join later check as they work.
    """
    paths = {location.path: name for location, name in probes.items() if location.is_local}
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not paths or not others:
        return
    # A lambda travels whole, so the nodes answer without importing this package.
    unseen = ray.remote(num_cpus=0)(lambda: [path for path in paths if not os.path.exists(path)])
    asked = {unseen.options(label_selector={"ray.io/node-id": n["NodeID"]}).remote(): n for n in others}
    answered, silent = ray.wait(list(asked), num_returns=len(asked), timeout=ANSWER_SECONDS)
    for question in silent:
        ray.cancel(question)
    for answer in answered:
        try:
            missing = ray.get(answer)
        except ray.exceptions.RayError:  # the node is gone
            continue
        if missing:
            raise InputError(
                f"The node {asked[answer]['NodeManagerHostname']} does not share {paths[missing[0]]}. "
                "Use s3://, gs://, or a folder that every node mounts at the same path."
            )
