_BASE_: ../data/hgb_acm.yaml
model: {name: auto}
save_dir: ../../output/auto_hgb_acm
