# A generated network (not real data).
graph: {layout: generated_academic}
model: {name: pathsim, meta_path: auto}
save_dir: ../../output/demo_pathsim
