# Classifies films by genre. Ratings weigh the walks; genre is the label, and no attribute.
graph:
  layout: ml-100k
  path: $PGL_HIN_DATA/ml-100k
model:
  name: attrhin2vec
  meta_path: user-item-user
  attributes: [age, gender, occupation, year]
save_dir: ../../output/attrhin2vec_ml100k
