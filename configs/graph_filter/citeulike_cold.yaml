# Articles that no user of CiteULike has saved yet, from their titles alone.
_BASE_: ../data/citeulike_heater.yaml
model: {name: graph_filter}
save_dir: ../../output/graph_filter_citeulike_cold
