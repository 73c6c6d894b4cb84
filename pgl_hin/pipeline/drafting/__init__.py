"""Drafts a config from the user's own tables, and says what it took each column for."""
