# PGL's flat form, on the toy data of its Graph4Rec application.
task_name: graph4rec_toy
etype2files: "u2buy2i:$PGL_HIN_DATA/graph4rec_toy/u2buy2i.txt,u2click2i:$PGL_HIN_DATA/graph4rec_toy/u2click2i.txt"
ntype2files: "u:$PGL_HIN_DATA/graph4rec_toy/node_types.txt,i:$PGL_HIN_DATA/graph4rec_toy/node_types.txt"
symmetry: True
shard_num: 100
model_type: WalkBasedModel
meta_path: "u2click2i-i2click2u;i2click2u-u2click2i;u2buy2i-i2buy2u"
walk_len: 24
walk_times: 10
win_size: 3
neg_num: 10
embed_size: 64
epochs: 5
save_dir: output
