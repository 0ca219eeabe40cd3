"""What a search may try when the user does not say, and what it tries first."""

from gatenas.config import Config
from gatenas.data.images import Images
from gatenas.data.options import SAMPLE
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.records import Settings
from gatenas.search.sizing import Sizer
from gatenas.space.choices import Space
from gatenas.space.plugins import BUILT_IN
from gatenas.space.pretrained import HubUnreachable, weights_file
from gatenas.space.spec import Architecture
from gatenas.space.taps import stage_count

PRETRAINED = (
    "timm:mobilenetv3_large_100.ra_in1k",
    "timm:tf_efficientnet_b0.ns_jft_in1k",
    "timm:mobilenetv3_large_100.miil_in21k_ft_in1k",
    "timm:hgnetv2_b0.ssld_stage1_in22k_in1k",
    "timm:mobilenetv3_small_100.lamb_in1k",
    "timm:mobilenetv4_conv_small.e2400_r224_in1k",
    "timm:hgnetv2_b2.ssld_stage1_in22k_in1k",
    "timm:resnet18.a1_in1k",
)
"""In the order in which they are screened, so that a short screen leaves out the last."""
DEFAULT: Settings = {
    "trunk": ["resnet", "plain", "inverted"],
    "depth": [1, 2, 3, 4, 5],
    "attention": [level for level in BUILT_IN if level != "vea"],
    "groups": [2, 4, 8],
    "structure": ["A", "B"],
    "modules": [1, 2, 3, 4],
    "sparsity": 0.01,
}
ON_A_CPU: Settings = {"depth": [1, 2, 3], "groups": [2, 4], "modules": [1, 2, 3]}
"""Leaves out the corners that train far more slowly than their size suggests."""
BASELINE_KEYS: Settings = {"trunk": "resnet", "attention": "none", "modules": 1, "views": 1}
FIXED_CHOICES: tuple[Settings, ...] = (
    {},
    {"trunk": "plain", "depth": 2},
    {"modules": 3, "depth": 1},
    {"trunk": "inverted"},
    {"attention": "se"},
    {"attention": "dams", "structure": "A", "groups": 2, "modules": 2, "depth": 1},
    {"attention": "res2", "structure": "B", "groups": 2},
)


def users_space(config: Config) -> Space:
    """Return the `space:` section, with the keys that `architecture:` and `recipe:` set pinned to their values."""
    if config.architecture.modules_differ:
        raise GatenasError("`search` takes a number for modules, not a list. To train a list, use `gatenas train`.")
    pins = config.architecture.given() | config.recipe.given()
    return Space.parse(config.space) | Space.parse({key: value for key, value in pins.items() if value is not None})


def search_space(config: Config, images: Images, on_gpu: bool) -> Space:
    """Return the user's space, with the default choices for the keys that it leaves alone."""
    given = users_space(config)
    if config.search.scratch and any(given.values("pretrained")):
        raise GatenasError("--scratch forbids pretrained weights, but `pretrained` asks for them. Leave one out.")
    for spec in (Architecture(trunk=trunk) for trunk in given.values("trunk")):
        if spec.from_library:
            stage_count(spec)  # which refuses, by name, a trunk that is no chain of stages
    # The sample is for trying gatenas out, so it downloads nothing. Nor is there a use for weights once a size is set.
    unwanted = config.search.scratch or images.options.source == SAMPLE or "width" in given or "widths" in given
    trunks = [*(() if unwanted or given.values("pretrained") == (False,) else PRETRAINED), *DEFAULT["trunk"]]
    space = Space.parse(DEFAULT | ({} if on_gpu else ON_A_CPU) | {"trunk": trunks}) | given
    return space | Space({"pretrained": (False,)}) if config.search.scratch and "trunk" in given else space


def pretrained_trunks(space: Space) -> list[Settings]:
    """Return the keys of each trunk of the space that starts from pretrained weights."""
    sources = [{"pretrained": source} for source in space.values("pretrained")] or [{}]
    every = ({"trunk": trunk} | source for trunk in space.values("trunk") for source in sources)
    return [keys for keys in every if Architecture.parse(keys).fine_tuned]


def with_weights(space: Space, config: Config, sizer: Sizer) -> Space:
    """Download the space's weights. Return it without the default trunks that are far too large or cannot be had."""
    named, usable, failures, online = "trunk" in users_space(config), set(), 0, True
    for keys in (offered := pretrained_trunks(space)):
        if not (named or sizer.could_fit(keys)):
            continue
        try:
            weights_file(Architecture.parse(keys), download=online)
            usable.add(keys["trunk"])
        except GatenasError as error:
            if named:
                raise
            failures, online = failures + 1, online and not isinstance(error, HubUnreachable)
    if failures and not usable:
        say("Training from scratch, since the pretrained weights could not be downloaded.")
    elif failures:
        say(f"Found {len(usable)} pretrained trunks; the weights of {failures} more could not be downloaded.")
    dropped = {keys["trunk"] for keys in offered} - usable
    return space | Space({"trunk": tuple(trunk for trunk in space.values("trunk") if trunk not in dropped)})


def fixed_choices(depth: int) -> list[Settings]:
    """Return what is tried from scratch beside Optuna's proposals: the baseline, then a network of each main kind."""
    return [BASELINE_KEYS | {"depth": depth} | keys for keys in FIXED_CHOICES]
