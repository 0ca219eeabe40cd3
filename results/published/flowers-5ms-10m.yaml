# Found by: gatenas search flowers --max-latency-ms 5 --time 10m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 593 s, 4 trials.
# Test accuracy 94.52% (95% confidence interval 92.62% to 95.95%), validation 93.86%.
# 4,210,197 parameters, 97,384,096 MACs, 4.09 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:mobilenetv3_large_100.ra_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 144
  taps: true
recipe:
  epochs: 23.6
  batch_size: 32
  optimizer: adamw
  lr: 0.0005
  new_layer_lr_scale: 2.0
  momentum: 0.9
  weight_decay: 0.0005
  schedule: linear
  warmup: 0.1
  drops: []
  drop_factor: 0.1
  label_smoothing: 0.1
  freeze: 3
  flip: true
  crop: photo
  cutout: 0.0
  progressive: false
  pixels: standard
  shuffle: true
  metric: accuracy
  module_loss: share
  alpha: 0.1
