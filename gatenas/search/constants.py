"""The planner's constants, each with where it came from. "Chosen" marks one that no measurement fixed.

Work is the time to train on one image, in the device's own multiply-adds: see `budget.work_of`.
"""

from gatenas.space.spec import Architecture

# What work costs.

CPU_RATE = 3e10
"""Work in a second on two Zen 3 cores. Without `--time` it stands for every CPU, so that the seed decides a search."""
GPU_MACS_PER_LAYER_STEP, GPU_MACS_PER_LAYER, GPU_MACS_PER_ACTIVATION = 1.2e9, 5.1e6, 550
"""A least-squares fit to the captured steps of eight prototype networks on an H100, which it matches within 30%."""
GPU_BATCH = 256
"""The batch at which a GPU's cost for each step is shared among images: between a trial's 128 and a long run's 512."""
CPU_JOB_SECONDS, GPU_JOB_SECONDS = 0.25, 1.0
"""A job's time apart from its steps. Measured on a CPU; chosen for a GPU, which tunes kernels and captures a graph."""
FORWARD_SHARE = 0.3
"""The work of a forward pass over that of a training step, whose backward pass costs twice as much again."""
FROZEN_SHARE = 0.45
"""What is left of a step's work when the first stages are frozen. Timed on a MobileNetV3-large, on two cores."""
FINE_TUNING_FORWARD_SHARE = FORWARD_SHARE / FROZEN_SHARE
EXIT_SECONDS, MARGIN_SHARE = 1.0, 0.005
"""Kept back from `--time`: for Python to start and exit, and a share of it for the machine's speed to drift. Chosen."""
REPORT_SECONDS, EXPORT_SECONDS, EXPORT_SECONDS_PER_LAYER = 1.2, 0.8, 0.006
"""What follows the final training, as timed on two cores."""
INT8_SECONDS, INT8_IMAGES = 5.0, 4500
"""Quantising, if it has to fine-tune, takes these seconds plus those of training on so many images. Timed on a CPU."""

# How large a network may be.

REFERENCE_NETWORK = Architecture(width=16, depth=1)
"""ResNet-8. It times a CPU, and default budgets are counted in its epochs."""
GPU_REFERENCE_NETWORK = Architecture(width=32, depth=2)
"""Times a GPU, which ResNet-8 leaves mostly idle."""
SCRATCH_EPOCHS = 10
"""Networks are kept small enough to train this long, since a shorter run cannot use more capacity. Chosen."""
LENGTH_EXPONENT = 0.4
"""With k times the work of those epochs, train k**0.4 times as long a network k**0.6 times as costly. Chosen."""
FEWEST_SCRATCH_EPOCHS = 7
"""With less work than those epochs, the run shortens to this before the network shrinks under the reference. Chosen."""
FINE_TUNING_EPOCHS, FINE_TUNING_IMAGES = 2, 4000
"""A fine-tune must afford this many passes over this many images. On flowers, the second gained 1.7 points."""
FINE_TUNING_WORK = 3.2e8
"""What MobileNetV3-large at 160 px, a usual winner, was timed to cost on a CPU."""

# How the time is divided. The final training gets what the other rungs leave.

SCREEN_SHARE, SCREEN_SPAN, SCREEN_EXPONENT = 0.3, 100, 0.4
"""The screen takes 30% of up to 100 s, and beyond that 0.3 * (100 / seconds)**0.4, since more images add little."""
LEAST_SCREEN_SHARE = 0.12
"""It gives way, down to this, until the final training can afford a usual fine-tune."""
CUT_SHARE, CUT_IMAGES = 0.18, 2000
"""Pruning a trunk to a tenth takes as long as training it on so many images (1,500 to 2,800 on a CPU).

The share is chosen, and bounds the image size of such a trunk.
"""
FINE_TUNING_SHARES = {"explore": 0.08, "finalist": 0.05, "augment": 0.01}
SHORT_SHARES = {"explore": 0.12, "finalist": 0.10, "augment": 0.04}
"""From scratch. Runs of under an epoch rank networks poorly, so they get little. Chosen."""
LONG_SHARES = {"explore": 0.19, "promote": 0.06, "finalist": 0.07, "augment": 0.025}
"""One epoch ranked CIFAR-10 networks with a correlation of 0.90, so here exploring repays more."""
LONG_EPOCHS, LONG_JOBS = 60, 150
"""A budget is long if it is worth this many epochs of the baseline, and this many jobs' set-up times. Chosen."""
SET_UP_SHARE = 0.5
"""At most this share of exploration goes on setting jobs up, which bounds the number of trials. Chosen."""
TRIALS_PER_ROOT_EPOCH = 4
"""With E epochs to explore in, 4 * sqrt(E) trials run, so that more time buys both number and length. Chosen."""
FEWEST_TRIALS, FEWEST_FINE_TUNING_TRIALS, DEFAULT_GPU_TRIALS = 8, 4, 32
PROMOTED_SHARE = 1 / 4
"""As in successive halving with a reduction factor of 4."""
TWO_TRIALS_SECONDS = 90
"""With less time than this, a late search on photos stops after two trials. Each costs seconds, however short."""

# How networks are compared before the final training.

ERROR_FACTORS = {"mobilenetv4_conv_small": 1.17, "mobilenetv3_small_100": 1.09}
"""These trunks gain less from fine-tuning, so a probe's loss and a short run's error count for this much more.

On held-out training images of the flowers, in colour and grey, two epochs left them 0.90 and 0.84 of a probe's loss,
where MobileNetV3-large and EfficientNet-B0 were left 0.77.
"""

# The budget when the user gives none, and the least that is accepted.

DEFAULT_CPU_EPOCHS, DEFAULT_GPU_EPOCHS = 26, 2500
"""Of the reference network, on `DEFAULT_IMAGES` or more. The CPU's keeps the sample under two minutes at `CPU_RATE`."""
DEFAULT_IMAGES = 5000
"""A set k times smaller gets k**(1/3) times the epochs. Chosen."""
PRETRAINED_WORK = 10
"""A small MobileNet on a photo costs about this many times the reference network on a small image."""
DEFAULT_CPU_SECONDS, DEFAULT_GPU_SECONDS = 600, 300
"""No default budget is longer."""
FEWEST_JOBS, FEWEST_IMAGES = 10, 2000
"""The smallest search: so many jobs, which train the reference network on so many images in all."""
