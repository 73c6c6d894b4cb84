# Places for the users of Gowalla, from their check-ins alone.
_BASE_: ../data/gowalla.yaml
model: {name: graph_filter}
save_dir: ../../output/graph_filter_gowalla
