# Found by: gatenas search
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 62 s, 8 trials.
# Test accuracy 91.45% (95% confidence interval 90.14% to 92.60%), validation 90.50%.
# 162,562 parameters, 16,427,328 MACs, 0.37 ms in ONNX Runtime on one thread.
architecture:
  trunk: plain
  width: 24
  depth: 2
  attention: none
  modules: 1
  views: 1
recipe:
  epochs: 13.6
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
