"""From a config to a saved and scored run."""
