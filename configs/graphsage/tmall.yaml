# It learns from purchases, carts and views alike, and is tested on purchases.
_BASE_: [../data/tmall.yaml]
model: {name: graphsage}
save_dir: ../../output/tmall_graphsage
