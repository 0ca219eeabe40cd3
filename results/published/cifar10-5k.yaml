# Found by: gatenas search cifar10-5k.npz --max-latency-ms 5 --time 3m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 176 s, 4 trials.
# Test accuracy 92.30% (95% confidence interval 91.04% to 93.39%), validation 92.20%.
# 4,218,362 parameters, 111,208,320 MACs, 4.06 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:mobilenetv3_large_100.ra_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 160
  taps: true
recipe:
  epochs: 3.83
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
