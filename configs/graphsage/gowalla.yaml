# LightGCN at its defaults, on Gowalla's standard split.
_BASE_: [../data/gowalla.yaml]
model: {name: graphsage}
save_dir: ../../output/gowalla_graphsage
