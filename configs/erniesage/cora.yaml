# Cora's abstracts and citations, as CANE publishes them.
graph: {layout: cane, path: $PGL_HIN_DATA/cora_text_cane}
model:
  name: erniesage
  ernie_name: sentence-transformers/all-MiniLM-L6-v2
eval:
  links: {relation: [paper, paper]}
save_dir: ../../output/erniesage_cora
