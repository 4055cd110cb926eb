"""Simulated time, and actors that take turns in it."""

import heapq
import itertools
import random
from collections import Counter

from greenlet import getcurrent, greenlet

EPOCH = 1_700_000_000


class World:
    """Also stands in for the `time` module."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.happened = Counter()
        self._waiting, self._order, self._actors = [], itertools.count(), []
        self._main = getcurrent()

    def monotonic(self):
        return self.now

    def time_ns(self):
        return EPOCH * 10**9 + int(self.now * 1e9)

    def later(self, seconds, action):
        heapq.heappush(self._waiting, (self.now + seconds, next(self._order), action))

    def spawn(self, function):
        self._actors.append(greenlet(function, self._main))
        self.later(0, self._actors[-1].switch)
        return self._actors[-1]

    def sleep(self, seconds):
        """Let the others act. Only an actor may."""
        self.later(seconds, getcurrent().switch)
        self._main.switch()

    def run(self, script, seconds):
        actor = self.spawn(script)
        try:
            while not actor.dead:
                due, _, action = heapq.heappop(self._waiting)
                self.now = max(self.now, due)
                assert self.now < seconds, "the workers made no more progress"
                action()
        finally:
            for actor in self._actors:
                actor.throw()
