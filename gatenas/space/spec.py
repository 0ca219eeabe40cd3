"""The frozen description of a network. `network.build` turns it into a module."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_serializer, model_validator

from gatenas.errors import suggest
from gatenas.records import Settings
from gatenas.schema import Schema, Word, digest
from gatenas.space import plugins
from gatenas.space.layout import Layout
from gatenas.space.plugins import GROUPED
from gatenas.space.trunks import KINDS, SCRATCH_TRUNKS, TrunkKind, kind_of

SEARCHED = ("trunk", "width", "depth", "attention", "groups", "structure", "modules", "views", "image_size", "stages")
NETWORK_KEYS = ("modules", "gate", "layout")
"""Keys of the whole network, which one module in a list cannot set."""
ALWAYS_STORED = ("attention", "stages", "widths", "depths", "strides", "stem", "stem_width", "blocks_at", "dropout")
"""Keys that are part of an identity even where they cannot matter, since stored runs name their jobs by it."""
MAX_PARAMS = 500_000_000
TOO_LARGE = f"over the limit of {MAX_PARAMS:,} parameters; use fewer modules, or narrower or shallower ones"
EXPANSION = 3
"""How much wider an inverted unit is inside."""

Shape = tuple[int, int, int]
"""Channels, height and width of an image."""
Width = Annotated[int, Field(ge=2, le=2048)]
Depth = Annotated[int, Field(ge=1, le=64)]


class Architecture(Schema):
    """A network, apart from its input shape and number of classes. `docs/space.md` explains each key."""

    trunk: str = "resnet"
    width: Width = 16
    depth: Depth = 2
    attention: Word[str] = "none"
    groups: int = Field(4, ge=2, le=64)
    structure: Annotated[Literal["A", "B"], BeforeValidator(lambda value: str(value).strip().upper())] = "A"
    modules: int = Field(1, ge=1, le=32)
    views: Annotated[Literal[1, 3], BeforeValidator(lambda value: {"1": 1, "3": 3}.get(str(value), value))] = 1
    image_size: int | None = Field(None, ge=8, le=1024)
    stages: int | None = Field(None, ge=1, le=8)

    widths: tuple[Width, ...] | None = Field(None, min_length=1, max_length=8)
    depths: tuple[Depth, ...] | None = Field(None, min_length=1, max_length=8)
    strides: tuple[Literal[1, 2], ...] | None = Field(None, min_length=1, max_length=8)
    stem: Word[Literal["auto", "single", "three-kernel"]] = "auto"
    stem_width: Width | None = None
    blocks_at: Word[Literal["openings", "ends"]] = "openings"
    se_ratio: int = Field(8, ge=1)
    sort: bool = True
    dropout: float = Field(0.0, ge=0, lt=1)
    share_views: bool = True
    taps: bool = False
    head_conv: bool = True
    classifier_outputs: int | None = Field(None, ge=1, le=100_000)
    pretrained: bool | str = True
    gate: Word[Literal["share", "sum", "none"]] = "share"
    layout: Layout | None = None

    _modules: tuple["Architecture", ...] = ()
    """The modules, if `modules` was a list of different ones. `modules` itself then holds their number."""

    @field_validator("trunk")
    @classmethod
    def _known_trunk(cls, trunk: str) -> str:
        trunk = trunk.strip().lower()
        if not kind_of(trunk):
            names = [name.replace(":", ":<name>") for name, kind in KINDS.items() if kind.file]
            raise ValueError(f"unknown trunk. {suggest(trunk, names)}")
        return trunk

    @field_validator("attention")
    @classmethod
    def _known_attention(cls, attention: str) -> str:
        if attention not in (valid := (*plugins.BUILT_IN, *plugins.BLOCKS)):
            raise ValueError(f"unknown block. {suggest(attention, valid)} A block of your own needs --plugin FILE")
        return attention

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        if not self.matters("taps") and self.taps:
            raise ValueError(f"taps needs a trunk with stages, and {self.trunk} has none")
        if not self.from_scratch:
            if self.placed and self.structure == "B":
                raise ValueError(f"the trunk {self.trunk} takes blocks only in structure A")
            return self
        stages = len(self.stage_widths)
        if any(values and len(values) != stages for values in (self.depths, self.strides)):
            raise ValueError(f"depths and strides need one value for each of the {stages} stages")
        if self.grouped and (odd := [width for width in self.stage_widths if width % self.groups]):
            raise ValueError(f"width {odd[0]} does not divide into {self.groups} groups; change width or groups")
        if self.placed and self.structure == "A" and self.blocks_at == "openings" and 2 not in self.stage_strides:
            raise ValueError("structure A puts blocks after stride-2 units, and there are none; add a stage")
        if self._rough_params() * self.modules * (1 if self.share_views else self.views) > MAX_PARAMS:
            raise ValueError(TOO_LARGE)
        return self

    def _rough_params(self) -> int:
        """Estimate one trunk's parameters, to refuse it before it is built. `build` then counts them."""
        # In squared widths: a 3x3 convolution has 9, and a block two 1x1s and a 3x3 for each group.
        inside = EXPANSION if self.trunk == "inverted" else 1
        block = inside**2 * (2 + 9 / self.groups) if self.grouped and self.structure == "B" else 0
        per_unit = {"plain": 9 + block, "inverted": 2 * EXPANSION + block}.get(self.trunk, 18)
        stages = [per_unit * w * w * d for w, d in zip(self.stage_widths, self.stage_depths, strict=True)]
        scouts = stages[:2] if self.attention == "vea" else []
        return round(sum(stages + scouts))

    @model_validator(mode="wrap")
    @classmethod
    def _list_of_modules(cls, values: Any, validate: Any) -> Any:
        """Read `modules` as a list. Each entry holds the keys in which that module differs from those around it."""
        if not (isinstance(values, Mapping) and isinstance(entries := values.get("modules"), list | tuple)):
            return validate(values)
        if not 1 <= len(entries) <= 32:
            raise ValueError(f"modules lists {len(entries)} networks; give 1 to 32")
        shared = {key: value for key, value in values.items() if key not in NETWORK_KEYS}
        listed = tuple(cls.parse(shared | _entry_keys(entry), f"modules[{k}]") for k, entry in enumerate(entries))
        if any(module.user_defined for module in listed):
            raise ValueError("a list of modules cannot hold trunk 'own'; pass your own modules to gatenas.gate")
        if sum(module._rough_params() for module in listed if module.from_scratch) > MAX_PARAMS:
            raise ValueError(TOO_LARGE)
        whole = {key: values[key] for key in NETWORK_KEYS if key in values} | {"modules": len(listed)}
        if len({module.identity for module in listed}) == 1:
            return validate(listed[0].given() | whole)
        spec = validate(listed[-1].given() | whole | {"modules": 1})
        vars(spec)["modules"], spec._modules = len(listed), listed
        return spec

    @model_serializer(mode="wrap")
    def _with_list_of_modules(self, serialize: Any) -> Any:
        keys = serialize(self)
        if not self._listed:
            return keys
        entries = [{k: v for k, v in module.to_dict().items() if k not in NETWORK_KEYS} for module in self._listed]
        return {key: keys[key] for key in NETWORK_KEYS if key in keys} | {"modules": entries}

    @property
    def _listed(self) -> tuple["Architecture", ...]:
        """`_modules`, without pydantic's `__getattr__`, which torch.export cannot trace."""
        return (self.__pydantic_private__ or {})["_modules"]

    @property
    def modules_differ(self) -> bool:
        """Whether `modules` lists different networks, whose keys are then to be read from `module_specs`."""
        return bool(self._listed)

    @property
    def module_specs(self) -> tuple["Architecture", ...]:
        """Each of the `modules` modules, as a network of its own, before any pruning."""
        return self._listed or (self.model_copy(update={"modules": 1, "layout": None}),) * self.modules

    def keep(self, modules: Sequence[int]) -> Self:
        """Return the spec of the network that holds only these modules, in this order."""
        layout = {"layout": self.layout.of_modules(modules)} if self.layout else {}
        return self.changed(modules=[self._listed[k] for k in modules] if self._listed else len(modules), **layout)

    @property
    def kind(self) -> TrunkKind:
        """The kind of trunk."""
        return kind_of(self.trunk) or KINDS["own"]

    @property
    def untagged_name(self) -> str:
        """`model_name` without the tag that names its weights."""
        return self.model_name.split(".")[0]

    @property
    def model_name(self) -> str:
        """The trunk without the name of its library."""
        return self.trunk.split(":", 1)[-1]

    @property
    def from_scratch(self) -> bool:
        """Whether every trunk is one of ours, sized by width and depth."""
        return all(module.trunk in SCRATCH_TRUNKS for module in self._listed or [self])

    @property
    def from_library(self) -> bool:
        """Whether any trunk is a named model of a library such as timm, pretrained or not."""
        return any("pretrained" in module.kind.keys for module in self._listed or [self])

    @property
    def fine_tuned(self) -> bool:
        """Whether any trunk starts from pretrained weights."""
        return any("pretrained" in module.kind.keys and module.pretrained for module in self._listed or [self])

    @property
    def weights_files(self) -> list[str]:
        """The local files that pretrained weights are read from."""
        sources = [module.pretrained for module in self._listed or [self] if module.fine_tuned]
        return [source for source in sources if isinstance(source, str)]

    @property
    def user_defined(self) -> bool:
        """Whether the modules are the user's own classifiers, which only Python can hand over."""
        return self.kind.file is None

    @property
    def grouped(self) -> bool:
        """Whether the block splits its channels into groups."""
        return self.attention in GROUPED

    @property
    def placed(self) -> bool:
        """Whether `structure` decides where the blocks go."""
        return self.attention not in ("none", "se", "vea")

    @property
    def stage_widths(self) -> tuple[int, ...]:
        """Channels in each stage."""
        return self.widths or tuple(self.width * 2**stage for stage in range(self.stages or 3))

    @property
    def stage_depths(self) -> tuple[int, ...]:
        """Units in each stage."""
        return self.depths or (self.depth,) * len(self.stage_widths)

    @property
    def stage_strides(self) -> tuple[int, ...]:
        """The stride with which each stage opens."""
        return self.strides or (1,) + (2,) * (len(self.stage_widths) - 1)

    def matters(self, key: str) -> bool:
        """Return whether `key` can change this network, given its other keys."""
        if self._listed:
            return key in NETWORK_KEYS or any(module.matters(key) for module in self._listed)
        if key not in self.kind.keys and any(key in kind.keys for kind in KINDS.values()):
            return False
        return {
            "width": not self.widths,
            "depth": not self.depths,
            "groups": self.grouped,
            "structure": self.placed,
            "blocks_at": self.placed and self.structure == "A",
            "sort": self.grouped and self.attention != "res2",
            "se_ratio": self.attention == "se",
            "share_views": self.views > 1,
        }.get(key, True)

    def to_dict(self) -> Settings:
        """Return the keys that make this network what it is: none that cannot matter, and no unsearched default."""
        return {
            key: value
            for key, value in super().to_dict().items()
            if (key in ALWAYS_STORED or self.matters(key))
            and (key in SEARCHED or value != type(self).model_fields[key].default)
        }

    @property
    def identity(self) -> str:
        """A hash that two specs share exactly when they build the same network."""
        if self._listed:
            return digest(self.to_dict(), [module.identity for module in self._listed])
        plugin = plugins.BLOCKS.get(self.attention)
        return digest(self.to_dict(), plugin and plugin.version)

    @property
    def label(self) -> str:
        """A short description, such as `resnet w16 d5 dams-A4 x3`."""
        if self._listed:
            return " + ".join(module.label for module in self._listed) + " pruned" * bool(self.layout)
        keys = self.to_dict()
        block = self.attention + (f"-{self.structure}{keys.get('groups', '')}" if self.placed else "")
        parts = [
            self.untagged_name,
            self.from_scratch and f"w{self.stage_widths[0]} d{max(self.stage_depths)}",
            self.stages and f"s{self.stages}",
            keys.get("head_conv") is False and "no-head-conv",
            self.taps and "taps",
            self.image_size and f"{self.image_size}px",
            self.attention != "none" and block,
            self.views > 1 and f"{self.views} views",
            self.modules > 1 and f"x{self.modules}",
            self.layout and "pruned",
        ]
        return " ".join(part for part in parts if part)


def _entry_keys(entry: Any) -> Settings:
    """Return the keys of one entry in a list of modules: a mapping, a spec, or the name of a trunk."""
    if isinstance(entry, Architecture):
        return {key: value for key, value in entry.given().items() if key not in NETWORK_KEYS}
    if not isinstance(entry, str | Mapping):
        raise ValueError("modules takes a number, or a list such as [{width: 8}, {width: 32}]")
    keys = {"trunk": entry} if isinstance(entry, str) else {str(key).strip().lower(): entry[key] for key in entry}
    if misplaced := [key for key in NETWORK_KEYS if key in keys]:
        raise ValueError(f"'{misplaced[0]}' belongs to the whole network, not to one of its modules")
    return keys
