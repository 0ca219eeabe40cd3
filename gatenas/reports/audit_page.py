"""An audit's `report.html`."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from gatenas.data.images import Images
from gatenas.data.loading import load
from gatenas.errors import GatenasError
from gatenas.experiments.audit import AuditSummary
from gatenas.progress import say
from gatenas.reports.layouts import audit as words
from gatenas.reports.pictures import thumbnail
from gatenas.reports.templating import write_page


def write_audit_page(summary: AuditSummary, images: Images | None) -> Path:
    """Write the page, with thumbnails if there are `images`, and return its path."""
    splits = [*images.splits.values(), *images.leaked.values()] if images else []
    places = {split.name(position): (split, position) for split in splits for position in range(len(split))}

    def picture(path: str) -> str | None:
        split, position = places.get(path, (None, 0))
        return thumbnail(split.take(np.array([position]))[0]) if split else None

    content = {
        "heading": f"Audit of {summary['data']['name']}",
        "sentence": words.verdict(summary),
        "summary": summary,
        "method": words.method(summary),
        "paths_note": words.paths_note(summary),
        "other_copies": words.other_copies(summary),
        "short_path": partial(words.short_path, summary),
        "picture": picture,
    }
    return write_page(Path(summary["path"]), "audit.html", content)


def audited_images(summary: AuditSummary) -> Images | None:
    """Load an audit's images again. Files are known by their paths, but an array's rows only while it is unchanged."""
    with suppress(GatenasError):
        if source := summary["data"]["source"]:
            images = load(source)
            if images.train.files or images.fingerprint == summary["data"]["fingerprint"]:
                return images
    say("The audited images could not be loaded again, so the page has no thumbnails.")
    return None
