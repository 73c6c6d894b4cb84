# Purchases on Tmall. The views and carts are tried as side information.
_BASE_: ../data/tmall.yaml
model: {name: graph_filter}
save_dir: ../../output/graph_filter_tmall
