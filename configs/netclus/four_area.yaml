graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model: {name: netclus, center: paper, n_clusters: 4}
save_dir: ../../output/netclus_four_area
