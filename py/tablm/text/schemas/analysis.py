"""What can be said of a whole grammar before any text is written."""

import graphlib
from collections.abc import Iterator

from tablm.text.schemas.grammar import Choice, Repeat, Rule, Sequence


def pruned(root: Rule) -> Rule | None:
    """Without the ways that no text can finish, in which a reply would be stuck."""
    users = _users(root)
    finishing = _finishing(users, with_bytes=True)
    for rule in users:
        if isinstance(rule, Choice):
            rule.options = tuple(each for each in rule.options if each in finishing)
        elif isinstance(rule, Repeat) and rule.body not in finishing and not rule.least:
            rule.most = 0
    return root if root in finishing else None


def left_recursion(root: Rule) -> list[Rule]:
    """Rules in a circle, each of which may start with the next, if there are any."""
    users = _users(root)
    may_be_empty = _finishing(users, with_bytes=False)

    def starts(rule: Rule) -> Iterator[Rule]:
        for part in _parts(rule):
            yield part
            if isinstance(rule, Sequence) and part not in may_be_empty:
                return

    try:
        graphlib.TopologicalSorter({rule: starts(rule) for rule in users}).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


def _users(root: Rule) -> dict[Rule, list[Rule]]:
    """Every rule, with those that it is a part of."""
    users, rules = {root: list[Rule]()}, [root]
    for rule in rules:
        for part in _parts(rule):
            rules += [] if part in users else [part]
            users.setdefault(part, []).append(rule)
    return users


def _finishing(users: dict[Rule, list[Rule]], *, with_bytes: bool) -> set[Rule]:
    """The rules that some text meets: any text, or else the empty one."""

    def parts_needed(rule: Rule) -> int:
        match rule:
            case Sequence(parts):
                return len(parts)
            case Repeat(_, least):
                return min(1, least)
        return isinstance(rule, Choice) or not with_bytes

    lacking = {rule: parts_needed(rule) for rule in users}
    finished = [rule for rule in users if not lacking[rule]]
    for rule in finished:
        for user in users[rule]:
            lacking[user] -= 1
            finished += [] if lacking[user] else [user]
    return set(finished)


def _parts(rule: Rule) -> tuple[Rule, ...]:
    match rule:
        case Sequence(parts) | Choice(parts):
            return parts
        case Repeat(body):
            return (body,)
    return ()
