_BASE_: [../deepwalk/blogcatalog.yaml]
model: {name: node2vec, p: 0.25, q: 0.25}
save_dir: ../../output/blogcatalog_node2vec
