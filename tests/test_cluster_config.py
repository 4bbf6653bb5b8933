import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from pipeline.cluster.pools import launchable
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
    assert ("--dashboard-host=127.0.0.1" in commands, "0.0.0.0" in commands, config["auth_mode"]) == (
        True,
        False,
        "token",
    )
    assert commands.count("pip install") == commands.count("pip install --constraint") > 0
    assert all("IamInstanceProfile" in kind["node_config"] for kind in config["available_node_types"].values())
    assert launchable(config) == {"CPU": 64, "GPU": 8}
