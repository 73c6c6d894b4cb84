"""PathClassifier: node labels from what lies along the schema's meta-paths."""
