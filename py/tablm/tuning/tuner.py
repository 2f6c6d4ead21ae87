"""Which variant does each job on one device, and why."""

import asyncio
import contextlib
import sys
import warnings
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import NamedTuple

from tablm import browser, gpu
from tablm.errors import Error, GPUError, UnsupportedError, UsageError
from tablm.ops.naive import UNTUNED_JOBS
from tablm.ops.variants import CUSTOM
from tablm.tasks import seen_through, together
from tablm.tuning import shelf, subnormals
from tablm.tuning.profiles import JOBS, profile_for
from tablm.tuning.trials import Trial, attempt, candidates, obstacle, pinnable
from tablm.tuning.watch import CutShortError, Watch

CLEAR_WIN = 0.95  # of the time of the profile's variant, so that noise decides nothing


class Choice(NamedTuple):
    variant: str
    source: str  # "pinned", "tuned" or "profile"


class Tuner:
    def __init__(self, device: gpu.Device) -> None:
        self.device = device
        self.profile, self.reason = profile_for(device)
        self.pins: dict[str, str] = {}
        self.trials: list[Trial] = []
        self.unfinished = False  # whether variants are still to be timed
        self.is_at_work = False  # whether that was so on this page, so that its choices may change
        self.storage_problem: str | None = None
        self._checks: dict[tuple[str, str], Trial] = {}
        self._lock, self._opened = asyncio.Lock(), False
        abilities = [*sorted(device.features), f"{device.workgroup_memory // 1024} KiB"]
        self._key = f"{device.description}: {', '.join(abilities)}"
        version = sys.modules["tablm"].__version__
        self._software = f"tablm {version} in {browser.scope().navigator.userAgent}"

    async def choices(self) -> dict[str, Choice]:
        """By the timings so far. Each has passed its check."""
        await self._open()
        found = await together(*map(self._choose, JOBS))
        if None in found and "subgroups" in self.device.features:
            warnings.warn(
                f"{self.device.description} failed a check of its kernels. tablm tries them "
                "without subgroups, which is slower.",
                stacklevel=2,
            )
            self.device.drop_subgroups()
            self._checks.clear()
            return await self.choices()
        pairs = zip(JOBS, found, strict=True)
        return {job: choice or await self._last_resort(job) for job, choice in pairs}

    async def measure(self, jobs: Collection[str] = JOBS) -> None:
        if unknown := sorted(set(jobs) - JOBS.keys()):
            raise UsageError(f"There is no job {unknown[0]!r:.40}. Choose from {', '.join(JOBS)}.")
        await self._open()
        async with self._lock:
            await self._time({job: self._entrants(job) for job in jobs})

    async def finish(self, watch: Watch | None = None) -> None:
        """Time the variants that still need it, as on a GPU whose profile is only a guess."""
        await self._open()
        if self.unfinished:
            await self.choices()  # which finds out whether subgroups work
            async with self._lock:
                await self._time(self._untimed() if self.unfinished else {}, watch)

    async def go_on(self, seconds: float, *, gives_way: bool) -> float:
        """`finish` beside other work, as far as it gets. Gives the seconds that are left."""
        watch = Watch(self.device, seconds, gives_way=gives_way)
        with contextlib.suppress(CutShortError):
            await self.finish(watch)
        return watch.seconds_left

    async def pin(self, pins: Mapping[str, str | None]) -> None:
        await self._open()
        for job, variant in pins.items():
            if job not in JOBS:
                raise UsageError(f"There is no job {job!r:.40}. Choose from {', '.join(JOBS)}.")
            if variant is not None and (problem := await self._problem(job, variant)):
                raise (UnsupportedError if variant in pinnable(job) else UsageError)(problem)
        self.pins = {job: variant for job, variant in {**self.pins, **pins}.items() if variant}
        await self._save(pinned=pins)

    async def check_anew(self, variant: str) -> str | None:
        """For one that has just been written or changed. Gives its first problem."""
        self._checks = {key: trial for key, trial in self._checks.items() if key[1] != variant}
        self.trials = [trial for trial in self.trials if trial.variant != variant]
        return await self._problem("quantized", variant) or await self._problem("exact", variant)

    async def reset(self) -> None:
        async with self._lock:
            self.pins, self.trials, self.unfinished, self._opened = {}, [], False, True
            await self._save(pinned=JOBS)

    async def _open(self) -> None:
        if self._opened:  # without waiting for a tuning
            return
        async with self._lock:
            if self._opened:
                return
            try:
                entry = (await shelf.read()).get(self._key, {})
            except Error as problem:
                entry, self.storage_problem = {}, str(problem)
            self.pins = entry.get("pins", {})
            if entry.get("timed_with") == self._software:
                self.trials = [Trial(**trial) for trial in entry["trials"]]
                self.unfinished = bool(entry.get("unfinished"))
            else:
                self.unfinished = not self.profile.measured or bool(entry.get("trials"))
            self.is_at_work, self._opened = self.unfinished, True

    async def _time(self, entrants: Mapping[str, list[str]], watch: Watch | None = None) -> None:
        def keep(trial: Trial) -> None:
            others = (t for t in self.trials if (t.job, t.variant) != (trial.job, trial.variant))
            self.trials = [*others, trial]
            self._note(trial)

        for job in filter(entrants.get, entrants):
            if watch:
                watch.check_time()
            try:
                await attempt(job, entrants[job], self.device, keep, timed=True, watch=watch)
            finally:
                await seen_through(self._save())
        self.unfinished = self.unfinished and any(self._untimed().values())
        await self._save()

    def _untimed(self) -> dict[str, list[str]]:
        timed = {(trial.job, trial.variant) for trial in self.trials}
        return {job: [v for v in self._entrants(job) if (job, v) not in timed] for job in JOBS}

    def _entrants(self, job: str) -> list[str]:
        """The profile's comes first, so that a tuning that is cut short has it to compare with."""
        entrants = [
            variant
            for variant in candidates(job)
            if can_run(job, variant, self.device)
            and (variant != "plain" or self.device.is_software)
        ]
        return sorted(entrants, key=lambda variant: variant not in self._usable(job)[:1])

    def _usable(self, job: str) -> list[str]:
        return [v for v in self.profile.preferences[job] if can_run(job, v, self.device)]

    def _note(self, trial: Trial) -> None:
        self._checks[trial.job, trial.variant] = trial

    async def _save(self, pinned: Collection[str] = ()) -> None:
        """A user's own variant is gone after a reload, so nothing of it is kept.

        Only the pins of the jobs just `pinned` are written: another tab may have changed the rest.
        """
        trials = [asdict(trial) for trial in self.trials if trial.variant not in CUSTOM]
        pins = {job: None if self.pins.get(job) in CUSTOM else self.pins.get(job) for job in pinned}
        try:
            entry = {"trials": trials, "timed_with": self._software, "unfinished": self.unfinished}
            await shelf.write(self._key, entry, pins)
            self.storage_problem = None
        except Error as problem:
            self.storage_problem = str(problem)

    async def _choose(self, job: str) -> Choice | None:
        if pinned := self.pins.get(job):
            if problem := await self._problem(job, pinned):
                raise UnsupportedError(
                    f"{problem} It is pinned: undo that with tablm.lab.tune(pin={{{job!r}: None}})."
                )
            return Choice(pinned, "pinned")
        usable = self._usable(job)
        timed = (t for t in self.trials if t.job == job and can_run(job, t.variant, self.device))
        if times := {trial.variant: trial.seconds for trial in timed if trial.seconds}:
            best = min(times, key=lambda v: times[v] * (CLEAR_WIN if v == usable[0] else 1))
            # It may have been timed on an earlier page, which went without subgroups.
            if not await self._problem(job, best):
                return Choice(best, "tuned")
        return await self._first_sound(job, usable)

    async def _first_sound(self, job: str, variants: list[str]) -> Choice | None:
        problems: list[str] = []
        for variant in variants:
            if not (problem := await self._problem(job, variant)):
                for each in problems:
                    warnings.warn(f"{each} A slower one takes its place.", stacklevel=2)
                return Choice(variant, "profile")
            problems.append(problem)
        return None

    async def _last_resort(self, job: str) -> Choice:
        """Any variant at all, once those of the profile have failed."""
        safest = self.profile.preferences[job][-1]
        others = [v for v in candidates(job) if v not in CUSTOM and can_run(job, v, self.device)]
        if choice := await self._first_sound(job, [safest, *others]):
            return choice
        raise GPUError(
            f"No kernel for {JOBS[job]} works on {self.device.description}. "
            f"{await self._problem(job, safest)} Update the browser and the graphics driver."
        )

    async def _problem(self, job: str, variant: str) -> str | None:
        if (problem := obstacle(job, variant, self.device)) or job in UNTUNED_JOBS:
            return problem
        if (job, variant) not in self._checks:
            await attempt(job, [variant], self.device, self._note, timed=False)
        return self._checks[job, variant].problem


_tuners: dict[gpu.Device, Tuner] = {}


def tuner_for(device: gpu.Device) -> Tuner:
    if device not in _tuners:
        _tuners[device] = Tuner(device)
    return _tuners[device]


def can_run(job: str, variant: str, device: gpu.Device) -> bool:
    return not obstacle(job, variant, device)


def at_work(device: gpu.Device) -> Tuner | None:
    """The device's tuner, if its choices may still change by themselves."""
    return tuner if (tuner := _tuners.get(device)) and tuner.is_at_work else None


async def variants_for(device: gpu.Device, *, wait: bool = True) -> dict[str, str]:
    """For `Arena.variants`. What keeps its kernels, as a training run does, should `wait`."""
    await subnormals.probe(device)
    if wait:
        await tuner_for(device).finish()
    return {job: choice.variant for job, choice in (await tuner_for(device).choices()).items()}
