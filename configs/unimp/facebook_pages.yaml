graph: {layout: facebook_pages, path: $PGL_HIN_DATA/facebook_pages}
model: {name: unimp}
save_dir: ../../output/unimp_facebook_pages
