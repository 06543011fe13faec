from runtime import plugins
from runtime.code.pool import CodePool
from runtime.code.references import is_reference
from runtime.environments.custom import ClassEnvironment, RewardFunctions
from runtime.environments.protocol import Environment
from runtime.spec.sources import EnvironmentSpec


async def load_environment(spec: EnvironmentSpec, pool: CodePool) -> Environment:
    if spec.reward:
        return RewardFunctions(spec, pool)
    if is_reference(spec.kind):
        return await ClassEnvironment.load(spec, pool)
    return plugins.ENVIRONMENTS.load(spec.kind)(spec)
