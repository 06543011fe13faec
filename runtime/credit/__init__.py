"""From rewards to advantages: pure functions of light metadata."""

from runtime.credit.advantages import group_advantages

__all__ = ["group_advantages"]
