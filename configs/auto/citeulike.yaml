_BASE_: ../data/citeulike_aldi.yaml
model: {name: auto}
save_dir: ../../output/auto_citeulike
