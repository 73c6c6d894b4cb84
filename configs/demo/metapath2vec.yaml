# A generated network (not real data): 800 authors, 2,400 papers and 20 venues in four topics.
graph:
  layout: generated_academic
model:
  name: metapath2vec
  meta_path: author-paper-conf-paper-author
  embed_size: 64
  walk_len: 60
save_dir: ../../output/demo
