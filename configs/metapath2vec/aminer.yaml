# Not run on the real graph. The venues' labels are keyed by name. With AMiner's own `label` folder
# inside or beside net_aminer, leave out `labels`.
graph:
  layout: net_aminer
  path: $PGL_HIN_DATA/net_aminer
  labels:
    conf: {path: $PGL_HIN_DATA/net_aminer_labels/googlescholar_conference_labels.txt, by: name}
model:
  name: metapath2vec
  meta_path: conf-paper-author-paper-conf
  skip_types: [paper]
save_dir: ../../output/aminer
