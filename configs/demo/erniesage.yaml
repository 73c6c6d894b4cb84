# Generated queries and items (not real data). It downloads a 90 MB English backbone.
graph: {layout: generated_shop}
model:
  name: erniesage
  ernie_name: sentence-transformers/all-MiniLM-L6-v2
eval:
  links: {relation: [query, item]}
save_dir: ../../output/demo_erniesage
