# Found by: gatenas search
# Seed 0, AMD EPYC, 2 threads, torch 2.14.1, commit 3ad66ce, 70 s, 8 trials.
# Test accuracy 90.15% (95% interval 88.77% to 91.38%), validation 90.50%.
# 113,150 parameters, 11,431,520 MACs, 0.34 ms in ONNX Runtime on one thread.
architecture:
  trunk: plain
  width: 20
  depth: 2
  attention: none
  modules: 1
  views: 1
recipe:
  epochs: 12.3
  batch_size: 128
  optimizer: muon
  lr: 0.06498
  momentum: 0.9
  weight_decay: 0.0005
  schedule: linear
  warmup: 0.1
  drops: []
  drop_factor: 0.1
  label_smoothing: 0.1
  freeze: 0
  flip: false
  crop: none
  cutout: 0.0
  progressive: false
  pixels: standard
  shuffle: true
  metric: accuracy
  module_loss: share
  alpha: 0.1
