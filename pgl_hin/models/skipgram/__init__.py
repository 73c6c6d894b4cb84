"""The skip-gram family: metapath2vec, its relatives, and their one trainer."""
