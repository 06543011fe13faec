# All that a cluster needs for `sandbox.kind: kubernetes`. See docs/how-to/kubernetes.md.
#
#     kubectl apply -f examples/kubernetes/sandboxes.yaml
#
# Keep this namespace for sandboxes alone: whoever can make pods in it can read its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: rollhouse-sandboxes
  labels:
    # No pod here can be privileged or mount a node's files, even if Rollhouse's credentials leak.
    pod-security.kubernetes.io/enforce: baseline
---
# Rollhouse's own identity lives apart from the sandboxes, so that no pod among them can be given it.
apiVersion: v1
kind: Namespace
metadata:
  name: rollhouse
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rollhouse
  namespace: rollhouse
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rollhouse
  namespace: rollhouse-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, delete]
  # An exec over a WebSocket is a `get`. Newer API servers ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # Each process has one Job, which runs nothing. Its pods are deleted with it.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rollhouse
  namespace: rollhouse-sandboxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollhouse}
subjects:
  - {kind: ServiceAccount, name: rollhouse, namespace: rollhouse}
---
# A sandbox reaches the gateway through its exec stream, so it needs no exception.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: rollhouse-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# Rollhouse checks that `deny-all` is enforced with two probes, which run only its own code. A probe accepts any pod of
# the namespace, so that nothing but a sandbox's own policy can stop the sandbox from reaching it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-probes
  namespace: rollhouse-sandboxes
spec:
  podSelector:
    matchLabels: {rollhouse/role: probe}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {}}]
  egress:
    - to: [{podSelector: {matchLabels: {rollhouse/role: probe}}}]
---
# Set these to what the nodes can hold. Rollouts wait while the quota is full.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxes
  namespace: rollhouse-sandboxes
spec:
  hard:
    pods: "200"
    requests.cpu: "110"
    requests.memory: 420Gi
