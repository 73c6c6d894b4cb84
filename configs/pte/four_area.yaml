_BASE_: [../metapath2vec/four_area.yaml]
model: {name: pte, meta_path: null}
save_dir: ../../output/four_area_pte
