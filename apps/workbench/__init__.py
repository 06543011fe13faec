"""Jobs on a spec or a checkpoint: trials, evaluations, regrading, exports, the playground."""
