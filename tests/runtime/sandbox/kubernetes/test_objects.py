"""Writing and reading Kubernetes' objects."""

from pathlib import Path

import pytest
import yaml

from runtime.sandbox.kubernetes.admission import never_fits
from runtime.sandbox.kubernetes.manifests import Shape, pod_manifest
from runtime.sandbox.kubernetes.network_check import check_policies
from runtime.sandbox.kubernetes.settings import ClusterSettings
from runtime.sandbox.kubernetes.status import failure_of
from runtime.sandbox.protocol import SandboxError
from runtime.spec.sandbox import SandboxSpec

MANIFEST = Path(__file__).parents[4] / "examples/kubernetes/sandboxes.yaml"
SHIPPED = [each for each in yaml.safe_load_all(MANIFEST.read_text()) if each["kind"] == "NetworkPolicy"]


def pod_spec(sandbox=None, **settings):
    shape = Shape.of("task", SandboxSpec(**sandbox or {}))
    return pod_manifest("name", shape, ClusterSettings(in_cluster=True, **settings), owner={})["spec"]


def test_the_admins_terms_reach_the_pod():
    spec = pod_spec(
        {"memory_mb": 1000},
        default_cpus=4,
        requested_memory_share=0.5,
        runtime_class="gvisor",
        image_pull_secrets=["registry"],
        user_namespaces=False,
    )
    requests = spec["containers"][0]["resources"]["requests"]
    assert (requests["cpu"], requests["memory"]) == ("1000m", "500Mi")
    assert (spec["runtimeClassName"], spec["imagePullSecrets"]) == ("gvisor", [{"name": "registry"}])
    assert (spec["hostUsers"], pod_spec()["hostUsers"]) == (True, False)


def test_a_tasks_image_is_pulled_only_if_the_spec_says_so():
    policies = [pod_spec({"pull": pull})["containers"][0]["imagePullPolicy"] for pull in (False, True)]
    assert policies == ["Never", "IfNotPresent"]


def test_no_command_has_what_a_kubelet_would_expand():
    spec = pod_spec()
    assert [
        word for each in spec["containers"] + spec["initContainers"] for word in each["command"] if "$" in word
    ] == []


def with_container(**state):
    return {"containerStatuses": [{"name": "sandbox", "image": "task", "state": state}]}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({"reason": "Evicted", "message": "The node was low on resource: memory."}, "low on resource: memory"),
        ({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "Preempted"}]}, "evicted: Preempted"),
        (with_container(waiting={"reason": "ImagePullBackOff"}), "cannot pull task"),
        (with_container(waiting={"reason": "CreateContainerError", "message": "no room"}), "cannot start: no room"),
        (with_container(terminated={"reason": "OOMKilled", "exitCode": 137}), "Raise sandbox.memory_mb"),
        (with_container(terminated={"reason": "Completed", "exitCode": 0}), "ended with status 0"),
    ],
)
def test_a_status_says_why_a_pod_is_lost(status, words):
    assert words in failure_of({"metadata": {}, "status": status})


@pytest.mark.parametrize(
    "status",
    [
        {},
        with_container(waiting={"reason": "PodInitializing"}),
        with_container(waiting={"reason": "ErrImagePull", "message": "pull QPS exceeded"}),
        {"initContainerStatuses": [{"name": "lend-python", "image": "a", "state": {"terminated": {"exitCode": 0}}}]},
    ],
)
def test_a_pod_that_is_still_starting_is_not_lost(status):
    assert failure_of({"metadata": {}, "status": status}) is None


@pytest.mark.parametrize(("limit", "expected"), [("3Gi", True), ("4Gi", False)])
def test_a_quota_must_hold_two_pods(limit, expected):
    amounts = "requested: pods=1,requests.memory=2048Mi, used: pods=9,requests.memory=3Gi"
    assert never_fits(f"exceeded quota: a, {amounts}, limited: pods=9,requests.memory={limit}") is expected


def allowing(selector):
    return {"metadata": {"name": "dns"}, "spec": {"podSelector": selector, "policyTypes": ["Egress"], "egress": [{}]}}


def by_role(operator, *values):
    return {"matchExpressions": [{"key": "rollhouse/role", "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize("selector", [{}, by_role("Exists"), by_role("NotIn", "probe"), by_role("In", "sandbox")])
def test_a_further_policy_that_lets_sandboxes_out_is_refused(selector):
    with pytest.raises(SandboxError, match=r"'dns' in ns allows sandboxes some egress"):
        check_policies([*SHIPPED, allowing(selector)], "ns")


@pytest.mark.parametrize("selector", [{"matchLabels": {"a": "b"}}, by_role("DoesNotExist"), by_role("In", "probe")])
def test_a_policy_for_other_pods_neither_harms_nor_helps(selector):
    check_policies([*SHIPPED, allowing(selector)], "ns")
    with pytest.raises(SandboxError, match="no network policy"):
        check_policies([allowing(selector)], "ns")
