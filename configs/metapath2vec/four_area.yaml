graph:
  layout: dblp_four_area
  path: $PGL_HIN_DATA/dblp_four_area
model:
  name: metapath2vec
  meta_path: author-paper-conf-paper-author
eval:
  ratios: [0.2]
save_dir: ../../output/four_area
