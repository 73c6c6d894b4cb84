_BASE_: [../deepwalk/blogcatalog.yaml]
model: {name: netmf}
save_dir: ../../output/blogcatalog_netmf
