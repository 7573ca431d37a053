"""What records come to once all have arrived, by brute force, and seeded records to try that on."""

import json
import random
from collections import Counter, defaultdict
from pathlib import Path

DAY, HOUR, SLOT = 86_400_000, 3_600_000, 30_000
# These must stay text in SQL, in tab-separated rows and in keys.
AWKWARD = ["a'); DROP TABLE leaderboard; --", "tab\there\\N\nline", "\\", "界 é", "007"]


def is_watched(record: dict) -> bool:
    return record.get("watchSeconds", 30) >= 30


def is_eligible(record: dict) -> bool:
    return is_watched(record) and not record.get("bot")


def counted(records: list[dict]) -> list[tuple[int, str, str, str, int]]:
    """The time, video, region, category and views of all that counts. Copies are matched within a day."""
    copies, views, slots = defaultdict(list), [], {}
    for place, record in enumerate(records):
        if is_watched(record) or record.get("eligibilityVersion", 0) > 0:
            rank = (-record.get("eligibilityVersion", 0), is_eligible(record), record["eventTime"], place)
            copies[record.get("eventId", place)].append((rank, record))
    for all_copies in copies.values():
        for rank, record in all_copies:
            time = record["eventTime"]
            if not is_eligible(record) or any(it < rank and abs(it[2] - time) <= DAY for it, _ in all_copies):
                continue
            cell = (record["videoId"], record.get("region", "").upper(), record.get("category", "").lower())
            if "sessionId" in record and "delta" not in record:
                slot = (record["sessionId"], time // SLOT, cell)
                slots[slot] = min(time, slots.get(slot, time))
            else:
                views.append((time, *cell, record.get("delta", 1)))
    return views + [(time, *cell, 1) for (_, _, cell), time in slots.items()]


def ranking(views: list[tuple], start: int, end: int, region: str | None = None, category: str | None = None) -> list:
    """Each video with its count, best first."""
    totals = Counter()
    for time, video, own_region, own_category, count in views:
        if start <= time < end and region in (None, own_region) and category in (None, own_category):
            totals[video] += count
    return sorted(((video, n) for video, n in totals.items() if n > 0), key=lambda it: (-it[1], it[0].encode()))


def by_hour(views: list[tuple]) -> dict[tuple, int]:
    totals = Counter()
    for time, *cell, count in views:
        totals[time // HOUR * HOUR, *cell] += count
    return {key: count for key, count in totals.items() if count}


def made_up(seed: int, count: int, start: int, end: int) -> list[dict]:
    """Nearly in order, with retries, reloads, bots, corrections and deltas, of which some come far too late."""
    chance, arrivals = random.Random(seed), []
    for number in range(count):
        time = chance.randrange(start, end)
        record = {"videoId": chance.choice([*AWKWARD, *(f"v{n}" for n in range(chance.randint(1, 40)))])}
        record |= {"eventTime": time, "eventId": f"{seed}-{number}", "watchSeconds": chance.choice([5, 31, 90, 90])}
        extras = {"region": chance.choice(["us", "DE"]), "category": chance.choice(["Music", "music:json"])}
        extras |= {"sessionId": f"secret-{chance.randrange(9)}"}
        record |= {name: value for name, value in extras.items() if chance.random() < 0.8}
        record |= chance.choice([{}] * 17 + [{"bot": True}, {"delta": -1}, {"delta": 4}])
        near = min(end - 1, time + chance.randrange(20_000))
        others = [{}, {"eventTime": near}, {"eventTime": near, "eventId": f"{seed}-{number}r"}]
        others += [
            {"bot": True, "eligibilityVersion": 1},
            {"eligibilityVersion": 2, "watchSeconds": 40, "eventTime": near},
        ]
        for copy in [record, *(record | other for other in others if chance.random() < 0.05)]:
            arrivals.append((copy["eventTime"] + chance.choice([0] * 19 + [(end - start) // 3]), copy))
    return [record for _, record in sorted(arrivals, key=lambda it: it[0])]


def write(path: Path, records: list[dict]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
