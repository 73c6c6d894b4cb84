# Articles that no user has saved yet, recommended from their titles alone.
_BASE_: ../data/citeulike_heater.yaml
model: {name: erniesage, ernie_name: sentence-transformers/all-MiniLM-L6-v2}
save_dir: ../../output/erniesage_citeulike_cold
