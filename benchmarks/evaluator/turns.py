"""Where a card's time went, from the log that WARPWRIGHT_LOCK_LOG names.

    python benchmarks/evaluator/turns.py LOG

A second that several jobs shared is divided among them, so the first column adds up to the time
for which the card was taken.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from warpwright.evaluator.processes.lock import Logged


def card_seconds(claims):
    """By each claim's index."""
    moments = sorted(
        (claim.asked + claim.waited + ends * claim.held, ends, index)
        for index, claim in enumerate(claims)
        if claim.kind != "room"
        for ends in (False, True)
    )
    seconds, holders, before = Counter(), set(), 0.0
    for moment, ends, index in moments:
        seconds.update({holder: (moment - before) / len(holders) for holder in holders})
        (holders.discard if ends else holders.add)(index)
        before = moment
    return seconds


def print_groups(claims, seconds, name_of):
    groups = defaultdict(list)
    for index, claim in enumerate(claims):
        groups[name_of(claim)].append(index)
    totals = {name: sum(seconds[index] for index in group) for name, group in groups.items()}
    print("  card s   held s  longest  waited s  claims")
    for name in sorted(totals, key=totals.get, reverse=True):
        held = [claims[index].held for index in groups[name]]
        waited = sum(claims[index].waited for index in groups[name])
        figures = f"{totals[name]:8.1f} {sum(held):8.1f} {max(held):8.2f} {waited:9.1f}"
        print(f"{figures} {len(held):7}  {name}")


def main(log):
    claims = [Logged.model_validate_json(line) for line in log.read_text().splitlines()]
    seconds = card_seconds(claims)
    span = max(c.asked + c.waited + c.held for c in claims) - min(c.asked for c in claims)
    print(f"The card was taken for {seconds.total():.1f} s of {span:.1f} s.")
    print_groups(
        claims, seconds, lambda c: c.kind if c.kind == "room" else f"{c.kind}: {c.purpose}"
    )
    print_groups(claims, seconds, lambda c: f"{c.job}{', room' * (c.kind == 'room')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    main(**vars(parser.parse_args()))
