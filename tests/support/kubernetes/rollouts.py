"""Plays a scripted rollout of a terminal task in a pod, through the Agent Loop that training uses."""

from base64 import b64encode
from dataclasses import replace

from runtime.environments.terminal.environment import TerminalEnvironment
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from tests.support.scripted import QUESTION, SAMPLE, call, sandboxed_loop

SOLVE = "echo 42 >out"
TEST = '[ "$(cat out)" = 42 ]; echo $((! $?)) >/logs/verifier/reward.txt'


async def rollout(command, *, image, test=TEST, pull=False, **harness):
    spec = EnvironmentSpec(kind="terminal", sandbox={"kind": "kubernetes", "pull": pull, "options": {"warm_pods": 0}})
    loop = sandboxed_loop(call("bash", command=command), "Done.", tools=["bash"], **harness)
    loop = replace(loop, environment=TerminalEnvironment(spec), environment_spec=spec)
    columns = {"docker_image": image, "tests_files": {"test.sh": b64encode(test.encode()).decode()}}
    return await loop.run(replace(SAMPLE, task=Task("1", [QUESTION], extra=columns)), seed=0)
