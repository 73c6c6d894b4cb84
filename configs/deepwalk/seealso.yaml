# Most pages link to nothing, so the links are followed both ways, which is the default.
graph:
  edges:
    - src: page
      relation: see_also
      dst: page
      path: $PGL_HIN_DATA/seealsology/seealsology-data.tsv
      columns: [source, target]
model:
  name: deepwalk
  walk_len: 40
save_dir: ../../output/seealso
