"""What a config or a model says about its data. It needs no NumPy."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from gatenas.schema import Schema

SAMPLE = "sample"
MIN_SIDE, MAX_SIDE = 4, 1024
SideLength = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)]


class DataOptions(Schema):
    """Where the images are, and how they are sized and split."""

    source: str | None = None
    """DATA, for when the command gives none."""
    root: str | None = None
    """Where data sets named like `cifar10` are kept. By default, the user's cache."""
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    """A manifest's columns, where their headings do not tell."""
    image_folder: str | None = None
    """Where a manifest's images are, relative to it, if several folders could be meant."""
    size: tuple[SideLength, SideLength] | None = None
    """Height and width of the model's input, or one number for both. By default it follows the images."""
    channels: Literal[1, 3] | None = None
    """By default 1 if every image is grey."""
    resize: SideLength | None = None
    """Scale the shorter side to this, and crop `size` from the centre. By default the whole frame is kept."""
    interpolation: Literal["bilinear", "bicubic"] | None = None
    classes: tuple[str, ...] | None = None
    """The order of the classes. By default the data's own, or sorted."""
    val_fraction: float = Field(0.1, gt=0, lt=1)
    test_fraction: float = Field(0.1, ge=0, lt=1)
    """Used only where the data has no test split of its own."""
    split_seed: int = Field(0, ge=0)
    levels: tuple[float, float] | None = None
    """The values that become black and white in files of more than 8 bits. By default they follow the images."""
    bands: tuple[NonNegativeInt, ...] | None = None
    """Which one or three bands or pages of a TIFF to use, counted from 0."""
    format: Literal[1] | None = None
    """1 reads and splits as gatenas did for models and runs of format 1, so that their figures do not move."""

    @field_validator("size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        sides = size.lower().split("x") if isinstance(size, str) else [size] if isinstance(size, int) else size
        if sides is not None and not (isinstance(sides, list | tuple) and len(sides) in (1, 2)):
            raise ValueError("write one side, as in 224, or height and width, as in [96,128]")
        return sides and (sides[0], sides[-1])

    @field_validator("levels")
    @classmethod
    def _rising(cls, levels: tuple[float, float] | None) -> tuple[float, float] | None:
        if levels and levels[0] >= levels[1]:
            raise ValueError("write the lower level first, as in [0,4095]")
        return levels

    @field_validator("bands", mode="before")
    @classmethod
    def _one_or_three(cls, bands: Any) -> Any:
        if isinstance(bands, list | tuple) and len(bands) not in (1, 3):
            raise ValueError("choose one band, or three for red, green and blue")
        return [bands] if isinstance(bands, int) else bands

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.resize and not (self.size and max(self.size) <= self.resize):
            raise ValueError("resize needs a size that is no larger, as in resize: 256 and size: 224")
        return self


class StoredSplit(Schema):
    """Which images a model trained on and held out: for each split, the 64-bit hashes of their pixels in base64."""

    train: str = Field(repr=False)
    val: str = Field(repr=False)
    test: str = Field("", repr=False)
    leaked: str = Field("", repr=False)
    """Validation and test images that were left out, because training had copies of them."""
