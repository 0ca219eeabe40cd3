# Found by: gatenas search flowers --max-params 300k --time 5m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 296 s, 4 trials.
# Test accuracy 92.74% (95% confidence interval 90.63% to 94.41%), validation 93.52%.
# 299,931 parameters, 92,142,072 MACs, 5.96 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:tf_efficientnet_b0.ns_jft_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 184
  taps: true
  head_conv: false
  layout:
    removed:
    - branches.0.trunks.0.0.2.0.se
    - branches.0.trunks.0.2.0.0.se
    - branches.0.trunks.0.3.0.0.se
    - branches.0.trunks.0.3.1.0.se
    - branches.0.trunks.0.3.1.2
    - branches.0.trunks.0.4.0.0.se
    widths:
      branches.0.feature_mean:
      - 464
      branches.0.feature_std:
      - 464
      branches.0.trunks.0.1.0.1.conv_pw:
      - 24
      - 128
      - 1
      branches.0.trunks.0.1.0.1.bn1:
      - 128
      branches.0.trunks.0.1.0.1.conv_dw:
      - 128
      - 128
      - 128
      branches.0.trunks.0.1.0.1.bn2:
      - 128
      branches.0.trunks.0.1.0.1.se.conv_reduce:
      - 128
      - 6
      - 1
      branches.0.trunks.0.1.0.1.se.conv_expand:
      - 6
      - 128
      - 1
      branches.0.trunks.0.1.0.1.conv_pwl:
      - 128
      - 24
      - 1
      branches.0.trunks.0.2.0.1.conv_pw:
      - 40
      - 104
      - 1
      branches.0.trunks.0.2.0.1.bn1:
      - 104
      branches.0.trunks.0.2.0.1.conv_dw:
      - 104
      - 104
      - 104
      branches.0.trunks.0.2.0.1.bn2:
      - 104
      branches.0.trunks.0.2.0.1.se.conv_reduce:
      - 104
      - 8
      - 1
      branches.0.trunks.0.2.0.1.se.conv_expand:
      - 8
      - 104
      - 1
      branches.0.trunks.0.2.0.1.conv_pwl:
      - 104
      - 40
      - 1
      branches.0.trunks.0.3.0.0.conv_pw:
      - 40
      - 192
      - 1
      branches.0.trunks.0.3.0.0.bn1:
      - 192
      branches.0.trunks.0.3.0.0.conv_dw:
      - 192
      - 192
      - 192
      branches.0.trunks.0.3.0.0.bn2:
      - 192
      branches.0.trunks.0.3.0.0.conv_pwl:
      - 192
      - 80
      - 1
      branches.0.trunks.0.3.0.1.conv_pw:
      - 80
      - 72
      - 1
      branches.0.trunks.0.3.0.1.bn1:
      - 72
      branches.0.trunks.0.3.0.1.conv_dw:
      - 72
      - 72
      - 72
      branches.0.trunks.0.3.0.1.bn2:
      - 72
      branches.0.trunks.0.3.0.1.se.conv_reduce:
      - 72
      - 20
      - 1
      branches.0.trunks.0.3.0.1.se.conv_expand:
      - 20
      - 72
      - 1
      branches.0.trunks.0.3.0.1.conv_pwl:
      - 72
      - 80
      - 1
      branches.0.trunks.0.3.0.2.conv_pw:
      - 80
      - 48
      - 1
      branches.0.trunks.0.3.0.2.bn1:
      - 48
      branches.0.trunks.0.3.0.2.conv_dw:
      - 48
      - 48
      - 48
      branches.0.trunks.0.3.0.2.bn2:
      - 48
      branches.0.trunks.0.3.0.2.se.conv_reduce:
      - 48
      - 16
      - 1
      branches.0.trunks.0.3.0.2.se.conv_expand:
      - 16
      - 48
      - 1
      branches.0.trunks.0.3.0.2.conv_pwl:
      - 48
      - 80
      - 1
      branches.0.trunks.0.3.1.0.conv_pw:
      - 80
      - 264
      - 1
      branches.0.trunks.0.3.1.0.bn1:
      - 264
      branches.0.trunks.0.3.1.0.conv_dw:
      - 264
      - 264
      - 264
      branches.0.trunks.0.3.1.0.bn2:
      - 264
      branches.0.trunks.0.3.1.0.conv_pwl:
      - 264
      - 112
      - 1
      branches.0.trunks.0.3.1.1.conv_pw:
      - 112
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
      - 16
      - 1
      branches.0.trunks.0.3.1.1.se.conv_expand:
      - 16
      - 56
      - 1
      branches.0.trunks.0.3.1.1.conv_pwl:
      - 56
      - 112
      - 1
      branches.0.trunks.0.4.0.0.conv_pw:
      - 112
      - 176
      - 1
      branches.0.trunks.0.4.0.0.bn1:
      - 176
      branches.0.trunks.0.4.0.0.conv_dw:
      - 176
      - 176
      - 176
      branches.0.trunks.0.4.0.0.bn2:
      - 176
      branches.0.trunks.0.4.0.0.conv_pwl:
      - 176
      - 136
      - 1
      branches.0.trunks.0.4.0.0.bn3:
      - 136
      branches.0.trunks.0.4.0.1.conv_pw:
      - 136
      - 48
      - 1
      branches.0.trunks.0.4.0.1.bn1:
      - 48
      branches.0.trunks.0.4.0.1.conv_dw:
      - 48
      - 48
      - 48
      branches.0.trunks.0.4.0.1.bn2:
      - 48
      branches.0.trunks.0.4.0.1.se.conv_reduce:
      - 48
      - 16
      - 1
      branches.0.trunks.0.4.0.1.se.conv_expand:
      - 16
      - 48
      - 1
      branches.0.trunks.0.4.0.1.conv_pwl:
      - 48
      - 136
      - 1
      branches.0.trunks.0.4.0.1.bn3:
      - 136
      branches.0.trunks.0.4.0.2.conv_pw:
      - 136
      - 24
      - 1
      branches.0.trunks.0.4.0.2.bn1:
      - 24
      branches.0.trunks.0.4.0.2.conv_dw:
      - 24
      - 24
      - 24
      branches.0.trunks.0.4.0.2.bn2:
      - 24
      branches.0.trunks.0.4.0.2.se.conv_reduce:
      - 24
      - 8
      - 1
      branches.0.trunks.0.4.0.2.se.conv_expand:
      - 8
      - 24
      - 1
      branches.0.trunks.0.4.0.2.conv_pwl:
      - 24
      - 136
      - 1
      branches.0.trunks.0.4.0.2.bn3:
      - 136
      branches.0.trunks.0.4.0.3.conv_pw:
      - 136
      - 40
      - 1
      branches.0.trunks.0.4.0.3.bn1:
      - 40
      branches.0.trunks.0.4.0.3.conv_dw:
      - 40
      - 40
      - 40
      branches.0.trunks.0.4.0.3.bn2:
      - 40
      branches.0.trunks.0.4.0.3.se.conv_reduce:
      - 40
      - 16
      - 1
      branches.0.trunks.0.4.0.3.se.conv_expand:
      - 16
      - 40
      - 1
      branches.0.trunks.0.4.0.3.conv_pwl:
      - 40
      - 136
      - 1
      branches.0.trunks.0.4.0.3.bn3:
      - 136
      branches.0.trunks.0.4.1.0.conv_pw:
      - 136
      - 88
      - 1
      branches.0.trunks.0.4.1.0.bn1:
      - 88
      branches.0.trunks.0.4.1.0.conv_dw:
      - 88
      - 88
      - 88
      branches.0.trunks.0.4.1.0.bn2:
      - 88
      branches.0.trunks.0.4.1.0.se.conv_reduce:
      - 88
      - 16
      - 1
      branches.0.trunks.0.4.1.0.se.conv_expand:
      - 16
      - 88
      - 1
      branches.0.trunks.0.4.1.0.conv_pwl:
      - 88
      - 272
      - 1
      branches.0.trunks.0.4.1.0.bn3:
      - 272
      branches.0.head:
      - 464
      - 5
recipe:
  epochs: 3.26
  batch_size: 16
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
  crop: none
  cutout: 0.0
  progressive: false
  pixels: standard
  shuffle: true
  metric: accuracy
  module_loss: share
  alpha: 0.1
