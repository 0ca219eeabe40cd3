# Found by: gatenas search flowers --max-latency-ms 5 --time 10m
# Seed 0, AMD EPYC, 2 threads, torch 2.14.1, commit 3ad66ce, 603 s, 7 trials.
# Test accuracy 93.74% (95% interval 91.75% to 95.28%), validation 94.54%.
# 4,208,437 parameters, 105,244,928 MACs, 4.61 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:mobilenetv3_large_100.ra_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 152
recipe:
  epochs: 14.3
  batch_size: 32
  optimizer: muon
  lr: 0.0002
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
