# A blend of your own choice, which nothing validates.
_BASE_: ../data/hgb_imdb.yaml
model:
  name: classifier_blend
  models: [{name: path_classifier}, {name: unimp}]
  weights: [0.7, 0.3]
save_dir: ../../output/classifier_blend_hgb_imdb
