"""What the checksums cost a load from the cache. Loads with and without the check take turns.

tablm run tests/benchmarks/cache_checksums.py --files DIR MODEL.gguf
"""

import statistics
import sys

import tablm
from tablm.storage import cache_checksums

ROUNDS = 11

source = f"files/{sys.argv[1]}"


class Trusting:
    async def call(self, *_):
        return True


kinds = {"checked": cache_checksums._CHECKSUMS, "unchecked": Trusting()}


async def seconds_to_load():
    model = await tablm.load(source)
    assert not model.notes, model.notes
    model.close()
    return model.load_seconds


await seconds_to_load()  # fills the cache, and compiles the kernels
times = {kind: [] for kind in kinds}
for _ in range(ROUNDS):
    for kind, checksums in kinds.items():
        cache_checksums._CHECKSUMS = checksums
        times[kind].append(round(await seconds_to_load(), 2))
for kind, seconds in times.items():
    print(f"{kind}: {statistics.median(seconds)} s, from {seconds}")
