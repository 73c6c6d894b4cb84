graph: {layout: net_dbis, path: $PGL_HIN_DATA/net_dbis}
model: {name: pairwise_random_walk, meta_path: author-paper-conf-paper-author}
save_dir: ../../output/pairwise_random_walk_dbis
