"""How a window is shared out."""

from dataclasses import dataclass, replace

from mempage.runtime.forks import cached_property

STATUS_TOKENS = 100
MIN_FREE_TOKENS = 800
MAX_RECALLED_TOKENS = 4000
WARN_AT = 0.75
COMPACT_AT = 0.95
# What stays has to be read anew at full price, so less of it makes compactions both cheaper and rarer.
COMPACT_TO = 1 / 3


@dataclass(frozen=True)
class Budget:
    """All figures but `window` and `reply` are in estimated tokens."""

    window: int
    reply: int
    fixed: int
    """Instructions and tool schemas."""
    scale: float = 1.0
    """Real tokens per estimated token, learned from the provider."""
    prefetching: bool = True
    input_share: float = 0.45

    @cached_property
    def prompt(self) -> int:
        return int((self.window - self.reply) / self.scale)

    @cached_property
    def free(self) -> int:
        return self.prompt - self.fixed - STATUS_TOKENS

    @property
    def workable(self) -> bool:
        return self.free >= MIN_FREE_TOKENS

    def eased(self) -> "Budget":
        """A scale must not leave too little to work with: the provider can still refuse the request."""
        budget = self
        while not budget.workable and budget.scale > 1:
            budget = replace(budget, scale=max(1.0, round(budget.scale * 0.95, 2)))
        return budget

    @property
    def core(self) -> int:
        return self.free // 3

    @property
    def summary(self) -> int:
        return min(self.free // 8, 2000)

    @property
    def prefetch(self) -> int:
        """Kept free for recalled memories."""
        return min(self.free // 10, MAX_RECALLED_TOKENS) if self.prefetching else 0

    def recalled(self, unused: int) -> int:
        """They may borrow what the messages and the summary leave `unused`."""
        return min(self.prefetch + max(unused, 0), self.free // 2, MAX_RECALLED_TOKENS)

    def messages(self, core_used: int) -> int:
        """The space for the window of messages."""
        return self.free - core_used - self.summary - self.prefetch

    # The two caps below hold with core memory full, so the turn's opening message and the newest
    # step always fit together, and a memory edit does not move the place where a message is cut.

    @cached_property
    def input(self) -> int:
        """The most that a user's message or an event may take."""
        return int(self.messages(self.core) * self.input_share)

    @cached_property
    def step(self) -> int:
        """The most that one model message may take, with its results."""
        return int(self.messages(self.core) * (0.93 - self.input_share))

    @property
    def page(self) -> int:
        """A page of hits or of `memory_read`, which leaves room for the call that asked for it."""
        return min(int(self.step * 0.7), 6000)
