# For tuning: the test file is not read, and five ratings of each user in ua.base are held out.
_BASE_: [ml100k.yaml]
eval:
  links: {test: null, per_node: 5}
save_dir: ../../output/ml100k_validation
