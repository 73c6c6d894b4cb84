# Recommendation on MovieLens 100K's `ua` split, from the films' titles and from who rated them.
graph:
  edges:
    - {src: user, relation: rate, dst: item, path: $PGL_HIN_DATA/ml-100k/ua.base}
  nodes:
    item: {path: $PGL_HIN_DATA/ml-100k/u.item, sep: "|", encoding: latin-1, name: 1, text: 1}
model: {name: erniesage, ernie_name: sentence-transformers/all-MiniLM-L6-v2}
eval:
  links:
    relation: [user, item]
    test: $PGL_HIN_DATA/ml-100k/ua.test
save_dir: ../../output/erniesage_ml100k
