"""How fast gatenas reads image folders, and how its time and memory grow with them.

    python benchmarks/reading.py [--photos 48] [--files 100000] [--side 32]
    python benchmarks/reading.py --folder photos/

Each reading runs in a fresh process, with the files in the page cache. They are generated unless a folder is given.
"""

import argparse
import io
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from gatenas.data import cache
from gatenas.data.copies import find_copies
from gatenas.data.loading import load
from gatenas.data.options import DataOptions
from gatenas.data.parallel import importing_meanwhile
from gatenas.hardware import cores

CLASSES = 4
PHOTO_SIZE = (192, 256)
CORES = cores()
SEARCH_IMPORTS = ("gatenas.search.coordinator", "timm")


def write_photos(root: Path, count: int) -> float:
    """Write 12-megapixel JPEGs with detail at every scale and sensor noise. Return their mean size in MB."""
    rng, photos = np.random.default_rng(0), []
    for _ in range(2 * CLASSES):
        scene = Image.new("RGB", (4, 3), "grey")
        for width, contrast in ((16, 60), (64, 30), (250, 16), (1000, 10), (4000, 5)):
            scene = scene.resize((width, width * 3 // 4), Image.Resampling.BILINEAR)
            detail = rng.integers(-contrast, contrast + 1, (scene.height, scene.width, 3), np.int16)
            scene = Image.fromarray((np.asarray(scene) + detail).clip(0, 255).astype(np.uint8))
        scene.save(file := io.BytesIO(), "JPEG", quality=92)
        photos.append(file.getvalue())
    for index in range(count):
        place(root, index).write_bytes(photos[index % len(photos)])
    return sum(map(len, photos)) / len(photos) / 1e6


def write_thumbnails(root: Path, count: int, side: int) -> None:
    """Write distinct small JPEGs."""
    rng = np.random.default_rng(0)
    for index in range(count):
        blots = Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8))
        blots.resize((side, side), Image.Resampling.BILINEAR).save(place(root, index))


def place(root: Path, index: int) -> Path:
    folder = root / f"class{index % CLASSES}"
    if index < CLASSES:
        folder.mkdir(parents=True)
    return folder / f"{index}.jpg"


def ours(root: Path, size: tuple[int, int] | None = None) -> tuple[float, float]:
    """Return the seconds that loading takes, and the peak MB of memory that no file backs."""
    process, peaks, done = psutil.Process(), [], threading.Event()

    def watch() -> None:
        while not peaks or not done.wait(0.02):
            memory = process.memory_info()
            peaks.append(memory.rss - getattr(memory, "shared", 0))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    started = time.perf_counter()
    load(root, DataOptions(size=size))
    seconds = time.perf_counter() - started
    done.set()
    watcher.join()
    return seconds, max(peaks) / 1e6


def start_of_search(root: Path) -> tuple[float, float]:
    """Return the seconds until a search has both its images and its libraries."""
    started = time.perf_counter()
    with importing_meanwhile(*SEARCH_IMPORTS):
        load(root)
    for module in SEARCH_IMPORTS:
        import_module(module)
    return time.perf_counter() - started, 0


def copies_alone(root: Path) -> tuple[float, float]:
    """Return the seconds of a first read that go to finding copies."""
    parts = list(load(root).splits.values())
    cache.clear()
    started = time.perf_counter()
    find_copies(parts)
    return time.perf_counter() - started, 0


def image_folder(root: Path) -> tuple[float, float]:
    """Return the seconds that one pass over torchvision's ImageFolder takes, with a worker on each core."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    started = time.perf_counter()
    dataset = datasets.ImageFolder(root, transforms.Compose([transforms.Resize(PHOTO_SIZE), transforms.PILToTensor()]))
    # Forked workers start at once, where spawned ones would charge the peer for importing torch again.
    for _ in DataLoader(dataset, batch_size=2, num_workers=CORES, multiprocessing_context="fork"):
        pass
    return time.perf_counter() - started, 0


def fresh(reading: Callable[..., tuple[float, float]], *arguments: object) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(reading, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=48, help="12-megapixel JPEGs, at least 8")
    parser.add_argument("--files", type=int, default=100_000, help="thumbnails in the larger of two folders")
    parser.add_argument("--side", type=int, default=32, help="of a thumbnail")
    parser.add_argument("--folder", type=Path, help="time the start of a search on these images instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GATENAS_CACHE"] = str(Path(scratch, "cache"))
        if options.folder:
            for name, reading in (("Read", ours), ("Read and import PyTorch and timm", start_of_search)):
                cache.clear()
                (first, memory), (second, _) = fresh(reading, options.folder), fresh(reading, options.folder)
                print(
                    f"{name}: {first:.1f} s, then {second:.1f} s from the cache", *[f"({memory:.0f} MB)"] * (memory > 0)
                )
            return
        photos = Path(scratch, "photos")
        megabytes = write_photos(photos, options.photos)
        (our_seconds, _), (peer_seconds, _) = fresh(ours, photos, PHOTO_SIZE), fresh(image_folder, photos)
        print(f"First read of {options.photos} 12-megapixel JPEGs ({megabytes:.1f} MB each) on {CORES} cores")
        print(f"  ImageFolder {peer_seconds:6.2f} s")
        print(f"  gatenas     {our_seconds:6.2f} s   {peer_seconds / our_seconds:.1f} times as fast\n")

        headings = ("first read", "of it copies", "second read", "peak memory")
        print(f"{options.side:>4} px files", *(f"{heading:>12}" for heading in headings))
        for count in (options.files // 10, options.files):
            write_thumbnails(folder := Path(scratch, str(count)), count, options.side)
            (first, memory), (second, _) = fresh(ours, folder), fresh(ours, folder)
            copies, _ = fresh(copies_alone, folder)
            print(f"{count:>13,} {first:>10.2f} s {copies:>10.2f} s {second:>10.2f} s {memory:>9.0f} MB")


if __name__ == "__main__":
    main()
