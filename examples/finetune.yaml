# What `jobs/finetune.py` runs when it is given no arguments. Keys are the flags of `tars finetune`.
data: examples/train.csv
labels: examples/labels.csv
output: models/tickets
register: tickets
overwrite: true
