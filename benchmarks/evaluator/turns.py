"""Where a card's time went, from the log that WARPWRIGHT_LOCK_LOG names.

    python benchmarks/evaluator/turns.py LOG

A second that several jobs shared is divided among them, so the first column adds up to the time
for which the card was taken.
"""

import argparse
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

from warpwright.evaluator.processes.lock import Turn


def card_seconds(turns):
    spans = [(turn.asked + turn.waited, turn.asked + turn.waited + turn.held) for turn in turns]
    seconds = Counter()
    for start, end in pairwise(sorted({moment for span in spans for moment in span})):
        holders = [index for index, span in enumerate(spans) if span[0] <= start < span[1]]
        seconds.update(dict.fromkeys(holders, (end - start) / max(len(holders), 1)))
    return seconds


def print_groups(turns, seconds, name_of):
    groups = defaultdict(list)
    for index, turn in enumerate(turns):
        groups[name_of(turn)].append(index)
    print("  card s   held s  longest  waited s  turns")
    for name, group in sorted(
        groups.items(), key=lambda item: -sum(map(seconds.__getitem__, item[1]))
    ):
        held = [turns[index].held for index in group]
        waited = sum(turns[index].waited for index in group)
        card = sum(seconds[index] for index in group)
        print(f"{card:8.1f} {sum(held):8.1f} {max(held):8.2f} {waited:9.1f} {len(group):6}  {name}")


def main(log):
    turns = [Turn.model_validate_json(line) for line in log.read_text().splitlines()]
    seconds = card_seconds(turns)
    span = max(t.asked + t.waited + t.held for t in turns) - min(t.asked for t in turns)
    print(f"The card was taken for {seconds.total():.1f} s of {span:.1f} s.")
    print_groups(
        turns, seconds, lambda t: f"{t.job.split()[0]}: {t.purpose}{' (shared)' * t.shared}"
    )
    print_groups(turns, seconds, lambda t: f"task {t.job.split()[-1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    main(**vars(parser.parse_args()))
