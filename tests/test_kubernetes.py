"""The manifests against Kubernetes' published schemas. Of the RayJob, only the pods are checked."""

import re
import tomllib

import kubernetes_validate
import pytest
import ray
import yaml

from tests.services import CHECKOUT

VERSION = "1.34"
CLUSTER = yaml.safe_load((CHECKOUT / "kubernetes/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]


def validate(manifest):
    kubernetes_validate.validate(manifest, VERSION, strict=True)


def test_the_schedule_and_every_pod_pass_the_schemas():
    for manifest in yaml.safe_load_all((CHECKOUT / "kubernetes/nightly.yaml").read_text()):
        validate(manifest)
    for group in [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        validate(pod)
    with pytest.raises(kubernetes_validate.ValidationError):
        validate(pod | {"spec": pod["spec"] | {"tolerate": []}})


def test_the_cluster_is_of_our_ray_and_starts_with_no_workers():
    assert CLUSTER["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    assert [group["minReplicas"] for group in CLUSTER["workerGroupSpecs"]] == [0, 0]


def test_the_image_gets_every_package():
    packages = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]["find"]
    copied = re.findall(r"^COPY (\w+) ", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)
    assert sorted(copied) == sorted(name.rstrip("*") for name in packages["include"])


def test_the_image_finds_the_driver_on_gke_and_needs_no_compiler():
    _, builder, image = (CHECKOUT / "Dockerfile").read_text().split("\nFROM ")
    assert re.search(r"pip wheel .* pycld2", builder)
    assert re.search(r"pip install .*/opt/wheels/\*\.whl", image)
    assert "ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in image
