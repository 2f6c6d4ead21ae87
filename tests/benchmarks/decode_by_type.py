"""Time the decoding of whole models beside the first. weight_types.py checks the answers.

tablm run tests/benchmarks/decode_by_type.py --files DIR files/Q4_K.gguf files/IQ4_XS.gguf
"""

import statistics
import sys

import tablm


async def rate(model):
    out = await model.generate(list(range(100, 108)), max_tokens=64, temperature=0, ignore_eos=True)
    return out.stats.decode_tokens_per_second


medians = []
for source in sys.argv[1:]:
    model = await tablm.load(source, cache=False)
    await rate(model)  # an idle GPU lowers its clock
    rates = [await rate(model) for _ in range(3)]
    medians.append(median := statistics.median(rates))
    print(f"{source}: {median:.1f} tokens/s ({median / medians[0]:.2f}), from", *map(round, rates))
    model.close()
