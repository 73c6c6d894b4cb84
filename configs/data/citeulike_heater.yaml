# Saved articles (Wang and Blei, KDD 2011), in the cold-start split of Zhu et al. (SIGIR 2020).
# No test article has a training edge. Published figures rank only the test file's articles.
graph:
  edges:
    - {src: user, dst: item, path: $PGL_HIN_DATA/citeulike/heater/train.csv.gz}
  nodes:
    item: {path: $PGL_HIN_DATA/citeulike/citeutitles.txt.gz, format: lines, name: 1, text: 1}
eval:
  links:
    relation: [user, item]
    test: $PGL_HIN_DATA/citeulike/heater/test.csv
    k: 20
    candidates: test
