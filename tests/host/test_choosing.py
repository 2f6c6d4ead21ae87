"""Drafts are no models, and which type is nearest to a missing one."""

import pytest

import tablm
from tablm.formats.gguf import other_types
from tablm.storage.choosing import choose, drafter_for, nearest

DRAFTS = [f"{kind}m-Q8_0.gguf" for kind in ("dflash-", "DSpark-", "x/eagle3-", "mtp-", "MTP/")]


@pytest.mark.parametrize("model", ["m-Q8_0.gguf", "m-MTP-Q8_0.gguf", "mtp-kept/m-Q8_0.gguf"])
def test_drafts_are_passed_over(model):
    for wanted in ("", "Q8_0"):
        assert choose([*DRAFTS, model], wanted, "a/b", str) == model
    assert nearest([*DRAFTS, "dflash-m-Q4_K_M.gguf", "mmproj-Q4_0.gguf", model]) == model


@pytest.mark.parametrize(
    ("main", "others", "expected"),
    [
        ("a-Q4_K_M.gguf", ["mtp-a-F16.gguf", "mtp-a-Q4_0.gguf", "mtp-b-Q4_K_M.gguf"], 1),
        ("a-UD-Q8_K_XL.gguf", ["b-Q8_0.gguf", "MTP/a-Q8_0-MTP.gguf", "MTP/b-Q8_0-MTP.gguf"], 1),
        ("a-Q8_0-00001-of-00002.gguf", ["b-Q8_0.gguf", "mtp-a.gguf"], 1),
        ("a-Q8_0.gguf", ["a-F16.gguf", "mtp-draft.gguf"], 1),
        ("a-Q8_0.gguf", ["b-Q8_0.gguf", "mtp-b.gguf"], None),
        ("a-Q8_0.gguf", ["dflash-a.gguf", "elsewhere/mtp-a.gguf"], None),
    ],
)
def test_the_drafter_that_belongs_to_a_model(main, others, expected):
    assert drafter_for(main, [main, *others]) == (expected and others[expected])


def test_asking_for_a_draft_says_what_it_is():
    with pytest.raises(tablm.ChoiceError, match="only a draft") as caught:
        choose([*DRAFTS, "m-F16.gguf"], DRAFTS[0], "a/b", str)
    assert caught.value.choices == ["m-F16.gguf"]
    with pytest.raises(tablm.SourceError, match="no model in a/b, only drafts"):
        choose(DRAFTS, "", "a/b", str)


@pytest.mark.parametrize(
    ("names", "like", "wanted"),
    [
        ("m-BF16 m-F16 m-F32", "Q4_K_M", "m-F16"),
        ("m.f16 m.q8_0", "Q4_K_M", "m.q8_0"),
        ("m-Q2_K m-Q4_0 m-Q4_0_4_4 m-Q4_K_S m-Q5_K_M m-Q8_0", "Q4_K_M", "m-Q4_K_S"),
        ("m-Q8_0 m-UD-Q4_K_XL m-UD-IQ1_S", "Q4_K_M", "m-UD-Q4_K_XL"),
        ("m-UD-Q6_K m-Q6_K", "Q4_K_M", "m-Q6_K"),
        ("m-F16 Q/m-Q6_K-00002-of-00002", "Q4_K_M", "Q/m-Q6_K-00001-of-00002"),
        ("m-F16 m-Q4_K_M m-Q6_K", "old-Q8_0.gguf", "m-Q6_K"),
        ("base-Q4_0 chat-Q8_0", "Q4_K_M", None),
        ("m-Q4_0-base m-Q8_0-chat", "Q4_K_M", None),
        ("base/m-Q4_0 chat/m-Q4_0", "Q4_K_M", None),
        ("one two", "Q4_K_M", None),
    ],
)
def test_the_nearest_type_of_one_model(names, like, wanted):
    assert nearest([f"{name}.gguf" for name in names.split()], like) == (
        wanted and f"{wanted}.gguf"
    )


def test_the_advised_types_are_not_that_of_the_file():
    assert other_types("m-UD-q4_k_m.gguf") == "Q8_0 or Q4_0"
    assert other_types("m-Q8_0.gguf") == "Q4_K_M or Q4_0"
