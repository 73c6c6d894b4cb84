"""YAML configs: files, overrides, PGL's flat form, and the schema."""

from pgl_hin.config.schema import Run, load_config

__all__ = ["Run", "load_config"]
