"""The KubeRay example, against KubeRay's own CRD. No operator runs, so nothing is started."""

import pytest

from tests.support.kubernetes.control_plane import PROGRAMS, ROOT, wait_until

pytestmark = pytest.mark.ecosystem
CRD = PROGRAMS.parent / "rayclusters.yaml"


def test_the_crd_accepts_the_example_and_not_a_misspelt_one(plane):
    if not CRD.exists():
        pytest.skip("scripts/ecosystem/kubernetes.sh was not given KUBERAY_REPOSITORY")
    plane.kubectl("create", f"--filename={CRD}")
    wait_until(lambda: "rayclusters.ray.io" in plane.kubectl("api-resources", "--output=name", check=False))
    example = (ROOT / "examples/kubernetes/raycluster.yaml").read_text()
    create = ["create", "--dry-run=server", "--validate=strict", "--namespace=rollhouse", "--filename=-"]
    assert "raycluster.ray.io/rollhouse created" in plane.kubectl(*create, stdin=example)
    with pytest.raises(AssertionError, match=r"unknown field.*secretNam"):
        plane.kubectl(*create, stdin=example.replace("secretName", "secretNam"))
