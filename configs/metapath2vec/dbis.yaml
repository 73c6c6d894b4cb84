# The metapath2vec paper's setting: walks start at venues, and the corpus leaves papers out.
graph:
  layout: net_dbis
  path: $PGL_HIN_DATA/net_dbis
model:
  name: metapath2vec
  meta_path: conf-paper-author-paper-conf
  skip_types: [paper]
save_dir: ../../output/dbis
