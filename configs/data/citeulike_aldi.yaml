# Saved articles (Wang and Blei, KDD 2011), in the warm split of Huang et al. (SIGIR 2023).
# Published figures rank only the articles that have a training edge.
graph:
  edges:
    - {src: user, dst: item, path: $PGL_HIN_DATA/citeulike/aldi/warm_emb.csv.gz}
  nodes:
    item: {path: $PGL_HIN_DATA/citeulike/citeutitles.txt.gz, format: lines, name: 1, text: 1}
eval:
  links:
    relation: [user, item]
    test: $PGL_HIN_DATA/citeulike/aldi/warm_test.csv
    k: 20
    candidates: trained
