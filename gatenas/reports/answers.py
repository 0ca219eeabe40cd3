"""Predictions written as they come, so that memory does not grow with the number of images."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TextIO

from gatenas.deploy.card import Card
from gatenas.files import csv_writer, ensure_ours, output
from gatenas.progress import say
from gatenas.reports.layouts.deployment import answer
from gatenas.reports.layouts.parts import Values
from gatenas.text import count, plural, printable


def _through_csv(rows: Iterable[Values], file: TextIO, top_k: int) -> Iterator[Values]:
    suffixes = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
    write_row = csv_writer(file)
    write_row(["path", *(key + suffix for suffix in suffixes for key in ("label", "probability")), "error", "unsure"])
    for row in rows:
        cells = [cell for top in row.get("top", ()) for cell in (top["label"], round(top["probability"], 6))]
        write_row([row["path"], *(cells or [""] * 2 * top_k), row.get("error", ""), str(row.get("unsure", "")).lower()])
        yield row


def write(rows: Iterator[Values], card: Card, top_k: int, as_json: bool, csv: str | None) -> None:
    """Print rows as lines or as one JSON object, and write them to a CSV file (`-` is stdout) if one is named."""
    if csv and csv != "-":
        ensure_ours(Path(csv), "--csv")
    early = []
    for row in rows:  # nothing is written unless some file can be read
        early.append(row)
        if "error" not in row:
            break
    rows = chain(early, rows)
    images, macs, skipped = 0, 0, []
    with ExitStack() as stack:
        if csv:
            file = sys.stdout if csv == "-" else stack.enter_context(output(Path(csv), "--csv", text=True))
            rows = _through_csv(rows, file, min(top_k, len(card.classes)))
        for row in rows:
            if "error" in row:
                skipped.append({"path": row["path"], "reason": row["error"]})
                continue
            if as_json:
                print(", " if images else '{"predictions": [', json.dumps(row), sep="", end="")
            elif not csv:
                print(printable(f"{row['path']}  {answer(row)}").replace("\n", "\\n"))
            images, macs = images + 1, macs + row["macs"]
    if as_json:
        print("], " + json.dumps({"skipped": skipped, "mean_macs": macs / images, "macs": card.metrics["macs"]})[1:])
    if csv and csv != "-":
        say(f"Wrote labels for {plural(images, 'image')} to {csv}.")
    if card.early_exit:
        say(f"Early exit: {count(macs / images)} MACs an image on average, {count(card.metrics['macs'])} at worst.")
