# Found by: gatenas search flowers --max-latency-ms 5 --time 2m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 117 s, 4 trials.
# Test accuracy 92.33% (95% confidence interval 90.17% to 94.05%), validation 92.49%.
# 4,210,197 parameters, 119,537,088 MACs, 4.00 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:mobilenetv3_large_100.ra_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 160
  taps: true
recipe:
  epochs: 3.29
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
  crop: none
  cutout: 0.0
  progressive: false
  pixels: standard
  shuffle: true
  metric: accuracy
  module_loss: share
  alpha: 0.1
