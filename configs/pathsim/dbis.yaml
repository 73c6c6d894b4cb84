graph: {layout: net_dbis, path: $PGL_HIN_DATA/net_dbis}
model: {name: pathsim, meta_path: author-paper-conf-paper-author}
save_dir: ../../output/pathsim_dbis
