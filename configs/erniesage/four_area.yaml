# Which papers an author wrote. Authors have no text: their other papers' titles stand for them.
graph: {layout: dblp_four_area, path: $PGL_HIN_DATA/dblp_four_area}
model:
  name: erniesage
  ernie_name: sentence-transformers/all-MiniLM-L6-v2
  relation: [author, paper]
eval:
  links: {relation: [author, paper]}
save_dir: ../../output/erniesage_four_area
