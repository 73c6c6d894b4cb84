_BASE_: [four_area.yaml]
model:
  typed_negatives: true
save_dir: ../../output/four_area_plus_plus
