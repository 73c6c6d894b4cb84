graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model:
  name: pathselclus
  meta_path: [conf-paper-author, conf-paper-term]
  seeds: {3594: databases, 2504: mining, 1902: learning, 3318: retrieval}  # VLDB, KDD, ICML, SIGIR
save_dir: ../../output/pathselclus_four_area
