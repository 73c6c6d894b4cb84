graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model: {name: rankclus, meta_path: conf-paper-author, n_clusters: 4}
save_dir: ../../output/rankclus_four_area
