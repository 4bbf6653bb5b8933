import subprocess

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from pipeline.runners.pools import launchable
from tests.services import CHECKOUT


@pytest.fixture
def config():
    """With Ray's defaults filled in, as `ray up` would use it."""
    return prepare_config(yaml.safe_load((CHECKOUT / "cluster.yaml").read_text()))


def test_it_passes_rays_own_schema(config):
    validate_config(config)
    with pytest.raises(jsonschema.ValidationError):
        validate_config(config | {"auth_mode": "none"})


def test_it_is_private_and_pinned_and_its_gpus_count_from_none(config):
    commands = " ".join(command for key, value in config.items() if key.endswith("_commands") for command in value)
    assert "--dashboard-host=127.0.0.1" in commands
    assert "0.0.0.0" not in commands
    assert config["auth_mode"] == "token"
    assert commands.count("pip install") == commands.count("pip install --constraint") > 0
    assert all("IamInstanceProfile" in kind["node_config"] for kind in config["available_node_types"].values())
    assert launchable(config) == {"CPU": 64, "GPU": 8}


def test_a_nodes_setup_outlasts_a_package_lock(config, tmp_path):
    programs = {
        "sudo": f'echo >> {tmp_path}/tries; test "$(wc -l < {tmp_path}/tries)" -gt 3',
        "sleep": "true",
        "python3": "mkdir -p ~/venv/bin; touch ~/venv/bin/pip; chmod +x ~/venv/bin/pip",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    [command] = [command for command in config["setup_commands"] if "apt-get" in command]
    variables = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert subprocess.run(["bash", "-c", command], env=variables).returncode == 0
    assert (tmp_path / "tries").read_text().count("\n") == 5
