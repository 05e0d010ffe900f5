"""The daemon's settings: the YAML config and the web config."""

from stepwatch.config.schema import Config, Thresholds, load_config

__all__ = ["Config", "Thresholds", "load_config"]
