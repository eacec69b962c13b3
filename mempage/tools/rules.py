"""Tool rules. They choose what a step is offered, from the turn's journal alone, and refuse calls to the rest."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from mempage.entries import SEND, Entry, is_model_step
from mempage.errors import ConfigError
from mempage.records import ToolRule
from mempage.tools.tool import Schema

# After this many steps without the call that is owed, the model may speak instead, if only to say why.
_TRIES = 3


def check_rules(rules: Mapping[str, ToolRule], tools: Collection[str]) -> None:
    for name, rule in rules.items():
        if unknown := {name, *rule.then} - set(tools):
            raise ConfigError(f"tool_rules names {min(unknown)!r}, which is not one of the agent's tools.")
        if rule.last and rule.then:
            raise ConfigError(f"{name!r} cannot both end the turn and be followed by another tool.")
        if name == SEND and (rule.first or rule.limit):
            raise ConfigError(f"{SEND} cannot be `first` or have a `limit`: plain text counts as a message too.")


class Ruling:
    """What the rules say after the steps of `journal`. `answer` is a tool that stands for `send_message`."""

    def __init__(self, rules: Mapping[str, ToolRule], journal: Sequence[Entry], answer: str = SEND) -> None:
        self._rules, self._answer = rules, answer
        self._used: Counter[str] = Counter()
        owed = [first] if (first := [name for name, rule in rules.items() if rule.first]) else []
        tries, closed = 0, False
        worked = {entry.get("call_id") for entry in journal if not entry.get("failed")} if rules else set()
        for step in filter(is_model_step, journal if rules else ()):
            calls = [call for call in step.get("calls", ()) if "error" not in call and "sent" not in call]
            self._used.update(call["name"] for call in calls)
            done = [call["name"] for call in calls if call["id"] in worked] + [SEND] * bool(step["text"])
            unmet = [names for names in owed if not set(names) & set(done)]
            tries = tries + 1 if owed and unmet == owed else 0
            owed = unmet + [list(rules[name].then) for name in done if name in rules and rules[name].then]
            closed = closed or any(name in rules and rules[name].last for name in done)
        self._only = [name for name in owed[0] if not self._is_spent(name)] if owed else None
        self.insists = bool(self._only) and tries < _TRIES
        """The turn cannot end yet."""
        self.ends = closed and not owed
        self.speaks = not self.insists or SEND in (self._only or ())

    def _is_spent(self, name: str) -> bool:
        limit = self._rules[name].limit if name in self._rules else None
        return limit is not None and self._used[name] >= limit

    def _allows(self, name: str) -> bool:
        if name in (SEND, self._answer):
            return self.speaks
        return not self._is_spent(name) and (self._only is None or name in self._only)

    @property
    def demand(self) -> str:
        return f"Call {' or '.join(self._only)} first." if self._only else f"Answer with {SEND}."

    def offered(self, schemas: list[Schema]) -> list[Schema]:
        """`schemas` itself if nothing is withheld."""
        allowed = [schema for schema in schemas if self._allows(schema["function"]["name"])]
        return schemas if len(allowed) == len(schemas) else allowed

    def enforce(self, step: Entry) -> None:
        """A model can call what it was not offered, and one tool several times at once."""
        for call in step.get("calls", ()) if self._rules else ():
            if "error" in call or "sent" in call:
                continue
            if self._is_spent(name := call["name"]):
                call["error"] = f"Not run: {name} may be called {self._rules[name].limit} time(s) in a turn."
            elif not self._allows(name):
                call["error"] = f"Not run. {self.demand}"
            else:
                self._used[name] += 1
