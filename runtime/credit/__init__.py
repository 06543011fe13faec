"""From rewards to advantages: pure functions of light metadata, and the rules that supply its hits."""

from runtime.credit.advantages import group_advantages
from runtime.credit.groupwise import redistribute
from runtime.credit.length import penalize_length
from runtime.credit.signed import rebalance

__all__ = ["group_advantages", "penalize_length", "rebalance", "redistribute"]
