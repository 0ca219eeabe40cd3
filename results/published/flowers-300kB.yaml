# Found by: gatenas search flowers --max-size 300kB --max-ram 256kB --int8 --time 5m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 292 s, 4 trials.
# Test accuracy 88.22% (95% confidence interval 85.68% to 90.36%), validation 90.78%.
# 162,637 parameters, 11,254,176 MACs, 0.78 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:mobilenetv3_large_100.ra_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 80
  taps: true
  head_conv: false
  layout:
    removed:
    - branches.0.trunks.0.2.0.0.se
    - branches.0.trunks.0.3.0.2
    widths:
      branches.0.feature_mean:
      - 304
      branches.0.feature_std:
      - 304
      branches.0.trunks.0.2.0.1.conv_pw:
      - 40
      - 64
      - 1
      branches.0.trunks.0.2.0.1.bn1:
      - 64
      branches.0.trunks.0.2.0.1.conv_dw:
      - 64
      - 64
      - 64
      branches.0.trunks.0.2.0.1.bn2:
      - 64
      branches.0.trunks.0.2.0.1.se.conv_reduce:
      - 64
      - 16
      - 1
      branches.0.trunks.0.2.0.1.se.conv_expand:
      - 16
      - 64
      - 1
      branches.0.trunks.0.2.0.1.conv_pwl:
      - 64
      - 40
      - 1
      branches.0.trunks.0.2.0.2.conv_pw:
      - 40
      - 48
      - 1
      branches.0.trunks.0.2.0.2.bn1:
      - 48
      branches.0.trunks.0.2.0.2.conv_dw:
      - 48
      - 48
      - 48
      branches.0.trunks.0.2.0.2.bn2:
      - 48
      branches.0.trunks.0.2.0.2.se.conv_reduce:
      - 48
      - 16
      - 1
      branches.0.trunks.0.2.0.2.se.conv_expand:
      - 16
      - 48
      - 1
      branches.0.trunks.0.2.0.2.conv_pwl:
      - 48
      - 40
      - 1
      branches.0.trunks.0.3.0.0.conv_pw:
      - 40
      - 152
      - 1
      branches.0.trunks.0.3.0.0.bn1:
      - 152
      branches.0.trunks.0.3.0.0.conv_dw:
      - 152
      - 152
      - 152
      branches.0.trunks.0.3.0.0.bn2:
      - 152
      branches.0.trunks.0.3.0.0.conv_pwl:
      - 152
      - 80
      - 1
      branches.0.trunks.0.3.0.1.conv_pw:
      - 80
      - 16
      - 1
      branches.0.trunks.0.3.0.1.bn1:
      - 16
      branches.0.trunks.0.3.0.1.conv_dw:
      - 16
      - 16
      - 16
      branches.0.trunks.0.3.0.1.bn2:
      - 16
      branches.0.trunks.0.3.0.1.conv_pwl:
      - 16
      - 80
      - 1
      branches.0.trunks.0.3.0.3.conv_pw:
      - 80
      - 8
      - 1
      branches.0.trunks.0.3.0.3.bn1:
      - 8
      branches.0.trunks.0.3.0.3.conv_dw:
      - 8
      - 8
      - 8
      branches.0.trunks.0.3.0.3.bn2:
      - 8
      branches.0.trunks.0.3.0.3.conv_pwl:
      - 8
      - 80
      - 1
      branches.0.trunks.0.3.1.0.conv_pw:
      - 80
      - 184
      - 1
      branches.0.trunks.0.3.1.0.bn1:
      - 184
      branches.0.trunks.0.3.1.0.conv_dw:
      - 184
      - 184
      - 184
      branches.0.trunks.0.3.1.0.bn2:
      - 184
      branches.0.trunks.0.3.1.0.se.conv_reduce:
      - 184
      - 24
      - 1
      branches.0.trunks.0.3.1.0.se.conv_expand:
      - 24
      - 184
      - 1
      branches.0.trunks.0.3.1.0.conv_pwl:
      - 184
      - 104
      - 1
      branches.0.trunks.0.3.1.0.bn3:
      - 104
      branches.0.trunks.0.3.1.1.conv_pw:
      - 104
      - 56
      - 1
      branches.0.trunks.0.3.1.1.bn1:
      - 56
      branches.0.trunks.0.3.1.1.conv_dw:
      - 56
      - 56
      - 56
      branches.0.trunks.0.3.1.1.bn2:
      - 56
      branches.0.trunks.0.3.1.1.se.conv_reduce:
      - 56
      - 24
      - 1
      branches.0.trunks.0.3.1.1.se.conv_expand:
      - 24
      - 56
      - 1
      branches.0.trunks.0.3.1.1.conv_pwl:
      - 56
      - 104
      - 1
      branches.0.trunks.0.3.1.1.bn3:
      - 104
      branches.0.trunks.0.4.0.0.conv_pw:
      - 104
      - 112
      - 1
      branches.0.trunks.0.4.0.0.bn1:
      - 112
      branches.0.trunks.0.4.0.0.conv_dw:
      - 112
      - 112
      - 112
      branches.0.trunks.0.4.0.0.bn2:
      - 112
      branches.0.trunks.0.4.0.0.se.conv_reduce:
      - 112
      - 24
      - 1
      branches.0.trunks.0.4.0.0.se.conv_expand:
      - 24
      - 112
      - 1
      branches.0.trunks.0.4.0.0.conv_pwl:
      - 112
      - 120
      - 1
      branches.0.trunks.0.4.0.0.bn3:
      - 120
      branches.0.trunks.0.4.0.1.conv_pw:
      - 120
      - 16
      - 1
      branches.0.trunks.0.4.0.1.bn1:
      - 16
      branches.0.trunks.0.4.0.1.conv_dw:
      - 16
      - 16
      - 16
      branches.0.trunks.0.4.0.1.bn2:
      - 16
      branches.0.trunks.0.4.0.1.se.conv_reduce:
      - 16
      - 8
      - 1
      branches.0.trunks.0.4.0.1.se.conv_expand:
      - 8
      - 16
      - 1
      branches.0.trunks.0.4.0.1.conv_pwl:
      - 16
      - 120
      - 1
      branches.0.trunks.0.4.0.1.bn3:
      - 120
      branches.0.trunks.0.4.0.2.conv_pw:
      - 120
      - 16
      - 1
      branches.0.trunks.0.4.0.2.bn1:
      - 16
      branches.0.trunks.0.4.0.2.conv_dw:
      - 16
      - 16
      - 16
      branches.0.trunks.0.4.0.2.bn2:
      - 16
      branches.0.trunks.0.4.0.2.se.conv_reduce:
      - 16
      - 8
      - 1
      branches.0.trunks.0.4.0.2.se.conv_expand:
      - 8
      - 16
      - 1
      branches.0.trunks.0.4.0.2.conv_pwl:
      - 16
      - 120
      - 1
      branches.0.trunks.0.4.0.2.bn3:
      - 120
      branches.0.head:
      - 304
      - 5
recipe:
  epochs: 33.7
  batch_size: 128
  optimizer: adamw
  lr: 0.0017
  new_layer_lr_scale: 1.0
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
