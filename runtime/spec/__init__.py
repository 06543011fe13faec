"""The run spec: one schema behind the YAML file, the API, the form and the reference page."""

from runtime.spec.loading import apply_overrides, dump_yaml, load_preset, load_yaml, parse_spec, preset_names
from runtime.spec.schema import RunSpec

__all__ = ["RunSpec", "apply_overrides", "dump_yaml", "load_preset", "load_yaml", "parse_spec", "preset_names"]
