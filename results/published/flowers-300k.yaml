# Found by: gatenas search flowers --max-params 300k --time 5m
# Seed 0, AMD EPYC (Zen 3), 2 threads, torch 2.14.1, 295 s, 4 trials.
# Test accuracy 89.59% (95% confidence interval 87.16% to 91.60%), validation 93.86%.
# 299,517 parameters, 102,123,816 MACs, 2.88 ms in ONNX Runtime on one thread.
architecture:
  trunk: timm:mobilenetv4_conv_small.e2400_r224_in1k
  attention: none
  modules: 1
  views: 1
  image_size: 224
  taps: true
  layout:
    removed: []
    widths:
      branches.0.feature_mean:
      - 552
      branches.0.feature_std:
      - 552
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
      - 128
      - 1
      branches.0.trunks.0.3.0.0.pw_exp.bn:
      - 128
      branches.0.trunks.0.3.0.0.dw_mid.conv:
      - 128
      - 128
      - 128
      branches.0.trunks.0.3.0.0.dw_mid.bn:
      - 128
      branches.0.trunks.0.3.0.0.pw_proj.conv:
      - 128
      - 96
      - 1
      branches.0.trunks.0.3.0.1.pw_exp.conv:
      - 96
      - 40
      - 1
      branches.0.trunks.0.3.0.1.pw_exp.bn:
      - 40
      branches.0.trunks.0.3.0.1.dw_mid.conv:
      - 40
      - 40
      - 40
      branches.0.trunks.0.3.0.1.dw_mid.bn:
      - 40
      branches.0.trunks.0.3.0.1.pw_proj.conv:
      - 40
      - 96
      - 1
      branches.0.trunks.0.3.0.2.pw_exp.conv:
      - 96
      - 48
      - 1
      branches.0.trunks.0.3.0.2.pw_exp.bn:
      - 48
      branches.0.trunks.0.3.0.2.dw_mid.conv:
      - 48
      - 48
      - 48
      branches.0.trunks.0.3.0.2.dw_mid.bn:
      - 48
      branches.0.trunks.0.3.0.2.pw_proj.conv:
      - 48
      - 96
      - 1
      branches.0.trunks.0.3.0.3.pw_exp.conv:
      - 96
      - 48
      - 1
      branches.0.trunks.0.3.0.3.pw_exp.bn:
      - 48
      branches.0.trunks.0.3.0.3.dw_mid.conv:
      - 48
      - 48
      - 48
      branches.0.trunks.0.3.0.3.dw_mid.bn:
      - 48
      branches.0.trunks.0.3.0.3.pw_proj.conv:
      - 48
      - 96
      - 1
      branches.0.trunks.0.3.0.4.pw_exp.conv:
      - 96
      - 56
      - 1
      branches.0.trunks.0.3.0.4.pw_exp.bn:
      - 56
      branches.0.trunks.0.3.0.4.dw_mid.conv:
      - 56
      - 56
      - 56
      branches.0.trunks.0.3.0.4.dw_mid.bn:
      - 56
      branches.0.trunks.0.3.0.4.pw_proj.conv:
      - 56
      - 96
      - 1
      branches.0.trunks.0.3.0.5.pw_exp.conv:
      - 96
      - 80
      - 1
      branches.0.trunks.0.3.0.5.pw_exp.bn:
      - 80
      branches.0.trunks.0.3.0.5.pw_proj.conv:
      - 80
      - 96
      - 1
      branches.0.trunks.0.4.0.0.pw_exp.conv:
      - 96
      - 216
      - 1
      branches.0.trunks.0.4.0.0.pw_exp.bn:
      - 216
      branches.0.trunks.0.4.0.0.dw_mid.conv:
      - 216
      - 216
      - 216
      branches.0.trunks.0.4.0.0.dw_mid.bn:
      - 216
      branches.0.trunks.0.4.0.0.pw_proj.conv:
      - 216
      - 128
      - 1
      branches.0.trunks.0.4.0.1.pw_exp.conv:
      - 128
      - 96
      - 1
      branches.0.trunks.0.4.0.1.pw_exp.bn:
      - 96
      branches.0.trunks.0.4.0.1.dw_mid.conv:
      - 96
      - 96
      - 96
      branches.0.trunks.0.4.0.1.dw_mid.bn:
      - 96
      branches.0.trunks.0.4.0.1.pw_proj.conv:
      - 96
      - 128
      - 1
      branches.0.trunks.0.4.0.2.pw_exp.conv:
      - 128
      - 56
      - 1
      branches.0.trunks.0.4.0.2.pw_exp.bn:
      - 56
      branches.0.trunks.0.4.0.2.dw_mid.conv:
      - 56
      - 56
      - 56
      branches.0.trunks.0.4.0.2.dw_mid.bn:
      - 56
      branches.0.trunks.0.4.0.2.pw_proj.conv:
      - 56
      - 128
      - 1
      branches.0.trunks.0.4.0.3.pw_exp.conv:
      - 128
      - 48
      - 1
      branches.0.trunks.0.4.0.3.pw_exp.bn:
      - 48
      branches.0.trunks.0.4.0.3.dw_mid.conv:
      - 48
      - 48
      - 48
      branches.0.trunks.0.4.0.3.dw_mid.bn:
      - 48
      branches.0.trunks.0.4.0.3.pw_proj.conv:
      - 48
      - 128
      - 1
      branches.0.trunks.0.4.0.4.pw_exp.conv:
      - 128
      - 64
      - 1
      branches.0.trunks.0.4.0.4.pw_exp.bn:
      - 64
      branches.0.trunks.0.4.0.4.dw_mid.conv:
      - 64
      - 64
      - 64
      branches.0.trunks.0.4.0.4.dw_mid.bn:
      - 64
      branches.0.trunks.0.4.0.4.pw_proj.conv:
      - 64
      - 128
      - 1
      branches.0.trunks.0.4.0.5.pw_exp.conv:
      - 128
      - 48
      - 1
      branches.0.trunks.0.4.0.5.pw_exp.bn:
      - 48
      branches.0.trunks.0.4.0.5.dw_mid.conv:
      - 48
      - 48
      - 48
      branches.0.trunks.0.4.0.5.dw_mid.bn:
      - 48
      branches.0.trunks.0.4.0.5.pw_proj.conv:
      - 48
      - 128
      - 1
      branches.0.trunks.0.5.0.0.conv:
      - 128
      - 80
      - 1
      branches.0.trunks.0.5.0.0.bn1:
      - 80
      branches.0.trunks.0.5.2:
      - 80
      - 200
      - 1
      branches.0.trunks.0.5.3:
      - 200
      branches.0.head:
      - 552
      - 5
recipe:
  epochs: 5.4
  batch_size: 16
  optimizer: adamw
  lr: 0.00037
  new_layer_lr_scale: 2.7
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
