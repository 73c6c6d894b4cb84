_BASE_: ../data/hgb_imdb.yaml
model: {name: auto}
save_dir: ../../output/auto_hgb_imdb
