# The articles of CiteULike with their tags and citations (Wang, Chen and Li, IJCAI 2013).
# The tags come from the users who saved the articles, so they stay out of the two splits.
graph:
  edges:
    - {src: item, dst: tag, path: $PGL_HIN_DATA/citeulike/item-tag.dat.gz, format: counted}
    - {src: item, relation: cites, dst: item, path: $PGL_HIN_DATA/citeulike/citations.dat.gz, format: counted}
  nodes:
    item: {path: $PGL_HIN_DATA/citeulike/citeutitles.txt.gz, format: lines, name: 1, text: 1}
    tag: {path: $PGL_HIN_DATA/citeulike/tags.dat.gz, format: lines, name: 1}
