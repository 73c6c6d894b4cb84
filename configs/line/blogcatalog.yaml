_BASE_: [../deepwalk/blogcatalog.yaml]
model: {name: line, order: 2}
save_dir: ../../output/blogcatalog_line
