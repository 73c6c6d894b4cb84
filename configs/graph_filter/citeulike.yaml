# Articles for the users of CiteULike. The titles are tried as side information.
_BASE_: ../data/citeulike_aldi.yaml
model: {name: graph_filter}
save_dir: ../../output/graph_filter_citeulike
