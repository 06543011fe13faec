"""The environment variables that Rollhouse sets for Ray's processes. It does not import Ray."""

import os
import secrets

# The name of the Ray job or the Slurm job. It is set in all of an attempt's processes on a cluster, and in no others.
JOB_VARIABLE = "ROLLHOUSE_RAY_JOB"
# How long a process of Ray may take to start. Ray's own limits, of a minute or less, are too short for a busy machine.
START_SECONDS = 600
PATIENCE = {
    "RAY_gcs_server_port_wait_time_s": str(START_SECONDS),
    "RAY_worker_register_timeout_seconds": str(START_SECONDS),
    "RAY_agent_register_timeout_ms": str(1000 * START_SECONDS),
}
# A thread of torch that waits for the others sleeps after this many checks. At OpenMP's default of 300,000, it spins
# on a core that a waiting thread needs as soon as anything else runs. With 1,000, waking it costs a tenth of a step.
YIELDING_THREADS = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "20000")}
WORKER_VARIABLES = {
    **YIELDING_THREADS,
    # The engines are told their devices, and share them.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
    # At Ray's default of 15, a busy browser on the same machine would starve the engines.
    "RAY_worker_niceness": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# Makes glibc keep the memory that a process frees. Each step frees and takes gigabytes of tensors, and pages that are
# fresh from the kernel cost up to a fifth of its time. Other C libraries ignore the variable.
_MALLOC_SETTINGS = {
    # One heap, in huge pages, which serves all sizes and never shrinks.
    "arena_max": 1,
    "hugetlb": 1,
    "mmap_max": 0,
    "trim_threshold": 2**62,
    # These caches hold on to the scraps that aligning a tensor leaves. Freed neighbours could then not merge, and the
    # heap would grow with every step.
    "tcache_count": 0,
    "mxfast": 0,
}
KEEP_FREED_MEMORY = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC_SETTINGS.items()),
    # oneDNN keeps a kernel for each shape, and nearly every micro-batch has new ones. They would break that heap up.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}


def set_ray_variables() -> None:
    """Prepares this process's environment before it starts Ray, whose own processes inherit it.

    Without these variables Ray reports usage, dials a public DNS server to learn its own address, listens on every
    interface, and lets any local user join.
    """
    os.environ |= WORKER_VARIABLES
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
    os.environ |= PATIENCE | os.environ
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
