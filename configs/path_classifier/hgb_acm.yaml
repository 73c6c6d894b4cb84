_BASE_: ../data/hgb_acm.yaml
model: {name: path_classifier}
save_dir: ../../output/path_classifier_hgb_acm
