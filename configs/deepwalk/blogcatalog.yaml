graph:
  edges:
    - {src: user, relation: friend, dst: user, path: $PGL_HIN_DATA/blogcatalog/edges.csv}
  labels:
    user: {path: $PGL_HIN_DATA/blogcatalog/group-edges.csv}
model:
  name: deepwalk
save_dir: ../../output/blogcatalog
