# Found by: gatenas search fashion-mnist --scratch --max-params 100k --time 10m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 592 s, 8 trials.
# Test accuracy 94.18% (95% confidence interval 93.71% to 94.62%), validation 94.24%.
# 91,792 parameters, 9,272,304 MACs, 0.34 ms in ONNX Runtime on one thread.
architecture:
  trunk: plain
  width: 18
  depth: 2
  attention: none
  modules: 1
  views: 1
recipe:
  epochs: 24.0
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
