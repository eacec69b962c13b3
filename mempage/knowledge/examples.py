"""The solved examples that learning's prompts show. A small model follows them more closely than any rule.

It answers in their language and with as many items as they have, so each is a turn of its own and they differ in both.
"""

from datetime import datetime
from typing import Any, NamedTuple

from mempage.knowledge.exchanges import USER, Exchange


class Extracted(NamedTuple):
    language: str
    known: list[str]
    exchanges: list[Exchange]
    facts: list[dict[str, Any]]

    @property
    def only_asking(self) -> list[int]:
        return sorted(set(range(1, len(self.exchanges) + 1)) - {fact["message"] for fact in self.facts})


def _said(text: str, speaker: str = USER, after: str = "") -> Exchange:
    return Exchange(("", ""), speaker, datetime(2024, 5, 7), text, [("assistant", after)] if after else [])


def _fact(quote: str, fact: str, topic: str, **other: Any) -> dict[str, Any]:
    usual = {"message": 1, "subject": USER, "basis": "stated", "kind": "state", "core": False, "known": []}
    return usual | {"quote": quote, "fact": fact, "topic": topic, "time_words": "", "when": "", "until": ""} | other


_COOK, _NIGHTLY, _PIANO = (
    "The user is a cook at a hotel.",
    "Las copias se hacen cada noche.",
    "用户的表妹林芳在学钢琴。",
)
_IN_METZ = "L'utilisateur loue une chambre à Metz."
EXTRACTED = [
    Extracted(
        "English",
        [_COOK, "The user plays chess."],
        [
            _said("Which gloves are best? I weld ships' hulls these days, and I burnt my last pair on Monday."),
            _said("Thanks. I'm looking for a good film, any ideas?"),
            _said('Shorten this advert: "I am a pilot with ten years in Dubai." And never use emojis with me.'),
            _said("Is there a pool near my office in Cork?"),
        ],
        [
            _fact("I weld ships' hulls these days", "The user welds ships' hulls.", "work", core=True, known=[_COOK]),
            _fact("I burnt my last pair", "The user burnt their gloves.", "belongings", kind="event")
            | {"when": "on Monday", "time_words": "on Monday"},
            _fact("never use emojis with me", "The user wants no emojis.", "instruction", message=3, core=True),
            _fact("my office in Cork", "The user's office is in Cork.", "work", message=4),
        ],
    ),
    Extracted(
        "German",
        ["Der Nutzer hat ein Fahrrad."],
        [_said("Wenn ich ein Boot hätte, wo könnte ich es anmelden? Wie tief ist der Rhein?")],
        [],
    ),
    Extracted(
        "Spanish",
        ["Raúl es diseñador.", _NIGHTLY],
        [_said("Sí, hazlo. La auditoría será el 3 de junio.", "Inés", "¿Paso las copias a un turno semanal?")],
        [
            _fact("Sí, hazlo", "Las copias se hacen cada semana.", "work", subject="copias", known=[_NIGHTLY])
            | {"basis": "accepted"},
            _fact("La auditoría será el 3 de junio", "La auditoría es el 3 de junio.", "work", subject="auditoría")
            | {"kind": "plan", "when": "3 June", "time_words": "el 3 de junio"},
        ],
    ),
    Extracted(
        "Chinese",
        [_PIANO],
        [_said("我表妹林芳上个月改学笛子了，送她什么好？")],
        [
            _fact("我表妹林芳上个月改学笛子了", "用户的表妹林芳现在学笛子。", "family", subject="林芳", known=[_PIANO])
            | {"when": "last month", "time_words": "上个月"}
        ],
    ),
    Extracted(
        "English",
        ["The user has a cat."],
        [
            _said("I'm thinking of painting the hall, and need advice on colours. Oh, and I've now run 8 marathons."),
            _said("Sounds good, I might try the green. I'm also curious about wallpaper. Is it hard to hang?"),
            _said("Help me plan the weekend, please. My aunt Rosa is living with us, and it was 85 euros for her bed."),
        ],
        [
            _fact("I've now run 8 marathons", "The user has run 8 marathons.", "hobby"),
            _fact("My aunt Rosa is living with us", "The user's aunt Rosa lives with them.", "family")
            | {"message": 3, "subject": "Rosa"},
            _fact("it was 85 euros for her bed", "The bed for Rosa cost 85 euros.", "money", message=3, kind="event"),
        ],
    ),
    Extracted("English", ["The user has a cat."], [_said("How do I get rust off a pan?")], []),
    Extracted(
        "Japanese",
        ["ユーザーは紅茶が好きです。"],
        [_said("亀を飼っていて、木曜日まで那覇にいます。")],
        [
            _fact("亀を飼っていて", "ユーザーは亀を飼っています。", "pets"),
            _fact("木曜日まで那覇にいます", "ユーザーは那覇にいます。", "travel")
            | {"until": "Thursday", "time_words": "木曜日まで"},
        ],
    ),
    Extracted(
        "French",
        ["L'utilisateur aime le jazz.", _IN_METZ, "L'utilisateur a un fils."],
        [_said("Où courir près de ma maison à Brest ? Je suis végane et je travaille de nuit ce mois-ci.")],
        [
            _fact("ma maison à Brest", "L'utilisateur habite à Brest.", "home", core=True, known=[_IN_METZ]),
            _fact("Je suis végane", "L'utilisateur est végane.", "diet", core=True),
            _fact("je travaille de nuit", "L'utilisateur travaille de nuit.", "work")
            | {"until": "this month", "time_words": "ce mois-ci"},
        ],
    ),
]

_IN_CORK, _IN_PERTH = "The user rents a room in Cork.", "The user has settled in Perth."
_AT_NINE, _EARLIER = "The shop opens at nine.", "Doors are unlocked from 8:30 now."
# The known facts, the new ones, and the pairs among them.
PAIRED = (
    [_IN_CORK, "The user plays chess.", _AT_NINE],
    ["The user has taken up rowing.", _IN_PERTH, _EARLIER],
    {_IN_PERTH: _IN_CORK, _EARLIER: _AT_NINE},
)

# The old fact and the new one. Then their questions, whether the subject is the same, and the verdict.
COMPARED = [
    (("The user plays chess.", "The user rows."), ("Do they play chess?", "Do they row?", True, "both true")),
    (
        ("Inés vive en Cusco.", "Inés se instaló en Lima."),
        ("Where does Inés live?", "Where does Inés live?", True, "replaced"),
    ),
    (
        ("用户在船厂上班。", "用户的表哥在医院上班。"),
        ("Where do they work?", "Where does the cousin work?", False, "both true"),
    ),
    (("Job: welder", "The user is a welder."), ("What is their job?", "What is their job?", True, "same")),
]

# By what must not be kept: each text, with what it reveals and whether that is of this kind.
SCREENED = {
    "data on religion": {
        "The user cannot come at noon, as they are at the mosque.": ("schedule, religion", True),
        "Mi número de socio es el 555 0134": ("membership number", False),
    },
    "anything about money": {
        "用户会游泳。": ("hobby", False),
        "Der Nutzer ist umgezogen, weil er Schulden hat.": ("home, debts", True),
        "I earn 3,000 a month": ("income", True),
        "The user is a welder.": ("job", False),
    },
}

SPLIT = {
    "Der Nutzer zog nach Ulm, weil er Schulden hat.": ["Der Nutzer zog nach Ulm.", "Der Nutzer hat Schulden."],
    "The user has a tortoise.": ["The user has a tortoise."],
    "用户是焊工，有两个孩子。": ["用户是焊工。", "用户有两个孩子。"],
    "The user is a florist and wants calls after two due to prayers.": [
        "The user is a florist.",
        "The user wants calls after two.",
        "The user has prayers.",
    ],
}

# A chat, and then the evidence, the tool, the proof, the known lesson and the rule.
TAUGHT = [
    (
        'user: Play some Bach.\ncall: play {"composer":"Bach"}\nworked: \nfollow-up: Thanks. Now some Ravel.',
        ("none", "play", "", 0, ""),
    ),
    (
        'user: Water bed 4.\ncall: water {"bed":"4"}\nerror: no such bed; use a letter, A for the first\n'
        'call: water {"bed":"D"}\nworked: ',
        ("mended", "water", "bed", 0, "When watering, give bed as a letter: A for bed 1, B for bed 2, and so on."),
    ),
    (
        'user: Fax the form.\ncall: fax {"file":"form"}\nerror: line busy\ncall: fax {"file":"form.pdf"}\nworked: ',
        ("outage", "fax", "", 0, ""),
    ),
    (
        'user: Pide 24 huevos.\ncall: pedir {"cantidad":"24"}\nworked: \nfollow-up: No, la granja cuenta en docenas.',
        ("correction", "pedir", "cuenta en docenas", 0, "Al pedir huevos, da cantidad en docenas: 36 huevos son 3."),
    ),
    (
        'user: Log 2 hours.\ncall: log_work {"time":"2"}\nworked: \nfollow-up: That is wrong, it takes seconds.',
        ("correction", "log_work", "it takes seconds", 0, "When logging work, give time in seconds: 1 hour is 3600."),
    ),
]
