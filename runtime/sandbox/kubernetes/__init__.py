"""Sandboxes that are pods of a Kubernetes cluster.

A pod has two containers. One is the task's image, whose first process is the usual supervisor. The other is the relay,
which holds a SupervisedSandbox and serves its methods over one `exec` stream of the API server. Commands cannot see the
relay or use up its memory, and the pod needs no network at all.
"""
