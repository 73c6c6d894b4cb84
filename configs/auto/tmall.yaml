# The relation, and the way of holding out validation edges, come from `eval.links`.
_BASE_: ../data/tmall.yaml
model: {name: auto}
save_dir: ../../output/auto_tmall
