_BASE_: ../data/hgb_dblp.yaml
model: {name: auto}
save_dir: ../../output/auto_hgb_dblp
