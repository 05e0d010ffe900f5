"""The YAML files of axolotl, LLaMA-Factory and TRL, read as jobs."""
