_BASE_: ../data/hgb_imdb.yaml
model: {name: path_classifier}
save_dir: ../../output/path_classifier_hgb_imdb
