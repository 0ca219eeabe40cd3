# Found by: gatenas search flowers --max-size 300kB --max-ram 256kB --int8 --time 5m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 246 s, 4 trials.
# Test accuracy 86.44% (95% confidence interval 83.76% to 88.73%), validation 90.44%.
# 194,861 parameters, 23,388,864 MACs, 0.86 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:mobilenetv4_conv_small.e2400_r224_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 112
  taps: true
  layout:
    removed: []
    widths:
      branches.0.feature_mean:
      - 440
      branches.0.feature_std:
      - 440
      branches.0.trunks.0.2.0.0.conv:
      - 32
      - 88
      - 1
      branches.0.trunks.0.2.0.0.bn1:
      - 88
      branches.0.trunks.0.2.0.1.conv:
      - 88
      - 64
      - 1
      branches.0.trunks.0.3.0.0.pw_exp.conv:
      - 64
      - 112
      - 1
      branches.0.trunks.0.3.0.0.pw_exp.bn:
      - 112
      branches.0.trunks.0.3.0.0.dw_mid.conv:
      - 112
      - 112
      - 112
      branches.0.trunks.0.3.0.0.dw_mid.bn:
      - 112
      branches.0.trunks.0.3.0.0.pw_proj.conv:
      - 112
      - 96
      - 1
      branches.0.trunks.0.3.0.1.pw_exp.conv:
      - 96
      - 32
      - 1
      branches.0.trunks.0.3.0.1.pw_exp.bn:
      - 32
      branches.0.trunks.0.3.0.1.dw_mid.conv:
      - 32
      - 32
      - 32
      branches.0.trunks.0.3.0.1.dw_mid.bn:
      - 32
      branches.0.trunks.0.3.0.1.pw_proj.conv:
      - 32
      - 96
      - 1
      branches.0.trunks.0.3.0.2.pw_exp.conv:
      - 96
      - 32
      - 1
      branches.0.trunks.0.3.0.2.pw_exp.bn:
      - 32
      branches.0.trunks.0.3.0.2.dw_mid.conv:
      - 32
      - 32
      - 32
      branches.0.trunks.0.3.0.2.dw_mid.bn:
      - 32
      branches.0.trunks.0.3.0.2.pw_proj.conv:
      - 32
      - 96
      - 1
      branches.0.trunks.0.3.0.3.pw_exp.conv:
      - 96
      - 40
      - 1
      branches.0.trunks.0.3.0.3.pw_exp.bn:
      - 40
      branches.0.trunks.0.3.0.3.dw_mid.conv:
      - 40
      - 40
      - 40
      branches.0.trunks.0.3.0.3.dw_mid.bn:
      - 40
      branches.0.trunks.0.3.0.3.pw_proj.conv:
      - 40
      - 96
      - 1
      branches.0.trunks.0.3.0.4.pw_exp.conv:
      - 96
      - 48
      - 1
      branches.0.trunks.0.3.0.4.pw_exp.bn:
      - 48
      branches.0.trunks.0.3.0.4.dw_mid.conv:
      - 48
      - 48
      - 48
      branches.0.trunks.0.3.0.4.dw_mid.bn:
      - 48
      branches.0.trunks.0.3.0.4.pw_proj.conv:
      - 48
      - 96
      - 1
      branches.0.trunks.0.3.0.5.pw_exp.conv:
      - 96
      - 56
      - 1
      branches.0.trunks.0.3.0.5.pw_exp.bn:
      - 56
      branches.0.trunks.0.3.0.5.pw_proj.conv:
      - 56
      - 96
      - 1
      branches.0.trunks.0.4.0.0.pw_exp.conv:
      - 96
      - 120
      - 1
      branches.0.trunks.0.4.0.0.pw_exp.bn:
      - 120
      branches.0.trunks.0.4.0.0.dw_mid.conv:
      - 120
      - 120
      - 120
      branches.0.trunks.0.4.0.0.dw_mid.bn:
      - 120
      branches.0.trunks.0.4.0.0.pw_proj.conv:
      - 120
      - 96
      - 1
      branches.0.trunks.0.4.0.0.pw_proj.bn:
      - 96
      branches.0.trunks.0.4.0.1.dw_start.conv:
      - 96
      - 96
      - 96
      branches.0.trunks.0.4.0.1.dw_start.bn:
      - 96
      branches.0.trunks.0.4.0.1.pw_exp.conv:
      - 96
      - 32
      - 1
      branches.0.trunks.0.4.0.1.pw_exp.bn:
      - 32
      branches.0.trunks.0.4.0.1.dw_mid.conv:
      - 32
      - 32
      - 32
      branches.0.trunks.0.4.0.1.dw_mid.bn:
      - 32
      branches.0.trunks.0.4.0.1.pw_proj.conv:
      - 32
      - 96
      - 1
      branches.0.trunks.0.4.0.1.pw_proj.bn:
      - 96
      branches.0.trunks.0.4.0.2.pw_exp.conv:
      - 96
      - 40
      - 1
      branches.0.trunks.0.4.0.2.pw_exp.bn:
      - 40
      branches.0.trunks.0.4.0.2.dw_mid.conv:
      - 40
      - 40
      - 40
      branches.0.trunks.0.4.0.2.dw_mid.bn:
      - 40
      branches.0.trunks.0.4.0.2.pw_proj.conv:
      - 40
      - 96
      - 1
      branches.0.trunks.0.4.0.2.pw_proj.bn:
      - 96
      branches.0.trunks.0.4.0.3.pw_exp.conv:
      - 96
      - 24
      - 1
      branches.0.trunks.0.4.0.3.pw_exp.bn:
      - 24
      branches.0.trunks.0.4.0.3.dw_mid.conv:
      - 24
      - 24
      - 24
      branches.0.trunks.0.4.0.3.dw_mid.bn:
      - 24
      branches.0.trunks.0.4.0.3.pw_proj.conv:
      - 24
      - 96
      - 1
      branches.0.trunks.0.4.0.3.pw_proj.bn:
      - 96
      branches.0.trunks.0.4.0.4.pw_exp.conv:
      - 96
      - 40
      - 1
      branches.0.trunks.0.4.0.4.pw_exp.bn:
      - 40
      branches.0.trunks.0.4.0.4.dw_mid.conv:
      - 40
      - 40
      - 40
      branches.0.trunks.0.4.0.4.dw_mid.bn:
      - 40
      branches.0.trunks.0.4.0.4.pw_proj.conv:
      - 40
      - 96
      - 1
      branches.0.trunks.0.4.0.4.pw_proj.bn:
      - 96
      branches.0.trunks.0.4.0.5.pw_exp.conv:
      - 96
      - 40
      - 1
      branches.0.trunks.0.4.0.5.pw_exp.bn:
      - 40
      branches.0.trunks.0.4.0.5.dw_mid.conv:
      - 40
      - 40
      - 40
      branches.0.trunks.0.4.0.5.dw_mid.bn:
      - 40
      branches.0.trunks.0.4.0.5.pw_proj.conv:
      - 40
      - 96
      - 1
      branches.0.trunks.0.4.0.5.pw_proj.bn:
      - 96
      branches.0.trunks.0.5.0.0.conv:
      - 96
      - 72
      - 1
      branches.0.trunks.0.5.0.0.bn1:
      - 72
      branches.0.trunks.0.5.2:
      - 72
      - 120
      - 1
      branches.0.trunks.0.5.3:
      - 120
      branches.0.head:
      - 440
      - 5
recipe:
  epochs: 17.3
  batch_size: 64
  optimizer: adamw
  lr: 0.00039
  new_layer_lr_scale: 2.6
  momentum: 0.9
  weight_decay: 0.0005
  schedule: linear
  warmup: 0.1
  drops: []
  drop_factor: 0.1
  label_smoothing: 0.1
  freeze: 0
  flip: true
  crop: photo
  cutout: 0.0
  progressive: false
  pixels: standard
  shuffle: true
  metric: accuracy
  module_loss: share
  alpha: 0.1
