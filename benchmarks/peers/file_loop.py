"""What `priorflow replay` does, as a `csv` or `json` and river loop: FILE OUTPUT."""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

from river import proba

from benchmarks.peers import records


def main(source: Path, output: Path) -> None:
    posteriors: dict[str, proba.Beta] = defaultdict(proba.Beta)
    with source.open(newline="", encoding="utf-8") as file:
        if source.suffix == ".csv":
            rows = csv.reader(file)
            item, clicked = map(next(rows).index, ("item", "clicked"))
            for row in rows:
                posteriors[row[item]].update(row[clicked] == "true")
        else:
            for event in map(json.loads, file):
                posteriors[event["item"]].update(event["clicked"])
    with output.open("w") as file:
        for key, posterior in sorted(posteriors.items()):
            record = records.binary(posterior.alpha, posterior.beta)
            print(json.dumps({"model": "ctr", "key": key} | record), file=file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
